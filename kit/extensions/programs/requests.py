"""A .jsonl file of HTTP requests. Its row `i` is input `i`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from kit.core.errors import InputError, unknown
from kit.core.units import GiB, size
from kit.core.wording import option
from kit.running.tables.text import read_text

KEYS = ("path", "method", "headers", "json", "body", "file", "form", "files", "status")
BODIES = ("json", "body", "file")
LARGEST = GiB  # of the file, and of all bodies together
MOST_ROWS = 1_000_000  # far more new inputs than any run gets through
EXAMPLE = '{"path": "/embed", "json": {"text": "hello"}}'
TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # what HTTP allows as a method, or as a header's name
AS_THEY_ARE = "/?&=%+:;,@!$'()*~[]"  # in a path


class HttpRequest(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]  # by their names in lower case
    body: bytes | None
    status: int | None  # that it should get, if not any of success


def read_requests(path: Path) -> Iterator[HttpRequest]:
    """One at a time, so that only the file's text is held."""
    total = count = 0
    for number, line in enumerate(re.finditer(".*\n?", read_text(path, "file of requests", LARGEST, MOST_ROWS)), 1):
        if not line[0].strip():
            continue
        try:
            request = _request(line[0], path.parent)
        except InputError as error:
            raise InputError(f"Line {number} of {path.name}: {error.args[0]}") from None
        count += 1
        total += len(request.body or b"")
        if total > LARGEST:
            raise InputError(f"The bodies in {path.name} come to more than {size(LARGEST)}. Keep its first rows only.")
        yield request
    if not count:
        raise InputError(f"{path.name} has no requests. Write one on each line, such as {EXAMPLE}.")


def _request(line: str, folder: Path) -> HttpRequest:
    """No message quotes a value, as it may be secret."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise InputError(f"It is not a JSON object. Write one on each line, such as {EXAMPLE}.")
    for key in row:
        if key not in KEYS:
            raise unknown("key", key, KEYS)
    path = row.get("path")
    if not isinstance(path, str) or not path.startswith("/"):
        raise InputError(
            f'"path" must be text that starts with a slash. The host goes in {option("url")}.', option="url"
        )

    headers, body = _headers(row.get("headers", {})), _body(row, folder)
    if "json" in row:
        headers.setdefault("content-type", "application/json")
    if row.keys() & {"form", "files"}:
        if body is not None:
            raise InputError('"form" and "files" make the body, so it can have no other.')
        body, headers["content-type"] = _multipart(row.get("form", {}), row.get("files", {}), folder)
    status = row.get("status")
    if status is not None and (not isinstance(status, int) or status not in range(200, 600)):
        raise InputError('"status" must be a number from 200 to 599.')
    method = row.get("method", "GET" if body is None else "POST")
    if not isinstance(method, str) or not TOKEN.fullmatch(method):
        raise InputError('"method" must be a word, such as GET or POST.')
    return HttpRequest(method.upper(), quote(path, AS_THEY_ARE, errors="replace"), headers, body, status)


def _headers(given: object) -> dict[str, str]:
    if not isinstance(given, dict) or not all(isinstance(value, str | int) for value in given.values()):
        raise InputError('"headers" must be an object of names and texts.')
    headers = {name.lower(): str(value) for name, value in given.items()}
    for name, value in headers.items():
        if not TOKEN.fullmatch(name) or not (value.isascii() and value.isprintable()):
            raise InputError('"headers" may hold only printable ASCII, with no space in a name.')
    return headers


def _body(row: dict[str, Any], folder: Path) -> bytes | None:
    given = [key for key in BODIES if key in row]
    if len(given) > 1:
        raise InputError(f"It has both {given[0]} and {given[1]}. Keep one.")
    if not given:
        return None
    if "json" in row:
        return json.dumps(row["json"]).encode()
    value = row[given[0]]
    if not isinstance(value, str):
        raise InputError(f'"{given[0]}" must be text. For an object, use "json".')
    if "body" in row:
        return value.encode(errors="replace")
    return _content(folder / value)


def _multipart(form: object, files: object, folder: Path) -> tuple[bytes, str]:
    from urllib3 import encode_multipart_formdata

    if not isinstance(form, dict) or not all(isinstance(value, str | int | float) for value in form.values()):
        raise InputError('"form" must be an object of names and texts.')
    if not isinstance(files, dict) or not all(isinstance(value, str) for value in files.values()):
        raise InputError('"files" must be an object of names and paths.')
    fields: list[Any] = [(name, value if isinstance(value, str) else json.dumps(value)) for name, value in form.items()]
    fields += [(name, (Path(path).name, _content(folder / path))) for name, path in files.items()]
    try:
        return encode_multipart_formdata(fields)
    except UnicodeError:
        raise InputError('"form" and "files" may hold only whole characters.') from None


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size <= LARGEST:
            return path.read_bytes()
    except (OSError, ValueError):
        raise InputError(f"{path} cannot be read. Its path starts from the folder of the requests.") from None
    raise InputError(f"{path} is larger than the limit of {size(LARGEST)}.")

"""Recordings get attached to public bug reports, so they must not say whose machine made them."""

from __future__ import annotations

import dataclasses
import os
import platform
import re
import shlex
from pathlib import Path
from typing import Any

from .. import cache
from ..record.header import Header
from ..request import Request, split_command

HIDDEN = "(hidden)"
SHORTEST_SECRET = 8  # a shorter value, such as "1" or "true", also occurs in harmless text
LONGEST_ROOT = len("C:/")  # every path starts with the root, and it gives nothing away
SECRET = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASS(WORD|WD|PHRASE|$)|CREDENTIAL|(^|_|API)KEY($|_ID)|AUTH(?!OR($|S|_|ITY))|COOKIE|_DSN$",
    re.I,
)
LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")
BEARER = re.compile(r"(?<=Bearer )[\w.~+/=-]+")
QUERY = re.compile(r"(?<=[?&])(?P<name>[\w.-]+)=[^&\s'\"]+")
FLAG = re.compile(r"--?[\w.-]+")
NAMED_VALUE = re.compile(r"(?P<name>[\w.-]+)(=|: *)(?P<value>.+)", re.DOTALL)


def restored(text: str) -> str:
    """With the home and cache folders of this machine, in a path or a list of paths that was scrubbed."""
    text = re.sub(r"(?<![^\s:;=])~(?=[/\\]|$)", lambda _: str(Path.home()), text)
    return text.replace("(cache)", str(cache.folder("")))


def _could_be_secret(value: str) -> bool:
    """A variable such as SSH_AUTH_SOCK or HF_TOKEN_PATH only says where a secret is."""
    return len(value) >= SHORTEST_SECRET and not (os.path.isabs(value) and os.path.exists(value))


def _is_secrets_name(name: str) -> bool:
    return SECRET.search(name.lstrip("-").replace("-", "_").replace(".", "_")) is not None


def _hidden_if_secret(match: re.Match[str]) -> str:
    return f"{match['name']}={HIDDEN}" if _is_secrets_name(match["name"]) else match[0]


def _secrets_in(command: str) -> list[str]:
    """The values of `--token X`, `--token=X`, `TOKEN=X`, and `Authorization: X`."""
    words, found = split_command(command), []
    for before, word in zip(["", *words], words, strict=False):
        named = NAMED_VALUE.fullmatch(word)
        if named and _is_secrets_name(named["name"]):
            found.append(named["value"])
        elif FLAG.fullmatch(before) and _is_secrets_name(before) and not word.startswith("-"):
            found.append(word)
    return [value for value in found if not os.path.exists(value)]


def _command_without_secrets(command: str) -> str:
    """Here even a short one can be told by its place."""
    secrets = _secrets_in(command)
    if not secrets:
        return command
    words = []
    for word in split_command(command):
        named = NAMED_VALUE.fullmatch(word)
        if named and named["value"] in secrets:
            word = word.removesuffix(named["value"]) + HIDDEN
        words.append(HIDDEN if word in secrets else word)
    return shlex.join(words)


class Scrubber:
    def __init__(self, request: Request) -> None:
        secrets = [value for name, value in {**os.environ, **request.env}.items() if SECRET.search(name)]
        for command in (request.program, request.target if request.mode == "watch" else None):
            secrets += _secrets_in(command) if command else []
        self._secrets = sorted(filter(_could_be_secret, secrets), key=len, reverse=True)
        folders = {str(cache.folder("")): "(cache)", str(Path.cwd()): ".", str(Path.home()): "~"}
        self._folders = [
            (re.compile(rf"(?<![\w.]){re.escape(folder)}(?=[/\\\s'\"]|$)"), name)
            for folder, name in sorted(folders.items(), key=lambda pair: -len(pair[0]))
            if len(folder) > LONGEST_ROOT
        ]
        self._host = re.compile(rf"(?<![\w-]){re.escape(platform.node() or HIDDEN)}(?![\w-])")

    def header(self, header: Header) -> Header:
        env = dict(header.request.env)
        for name in filter(SECRET.search, header.request.env):
            env[name] = HIDDEN
        request = dataclasses.replace(header.request, env=env)
        if request.program:
            request = dataclasses.replace(request, program=_command_without_secrets(request.program))
        if request.mode == "watch":
            request = dataclasses.replace(request, target=_command_without_secrets(request.target))
        request = self._within(request)
        return dataclasses.replace(header, request=request, plan=self._within(header.plan))

    def message(self, text: str) -> str:
        """Free text, such as an error, which may also name the machine."""
        return self._host.sub("(host)", self._text(text))

    def _within(self, value: Any) -> Any:
        """The same record, with all of its text cleaned."""
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(value, **self._within(vars(value)))
        if isinstance(value, dict):
            return {key: self._within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._within(item) for item in value]
        if isinstance(value, str):
            return self._text(value)
        return value

    def _text(self, text: str) -> str:
        """Without secrets, and with paths made relative to the working or home folder."""
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        for pattern, name in self._folders:
            text = pattern.sub(name, text)
        text = QUERY.sub(_hidden_if_secret, BEARER.sub(HIDDEN, text))
        return LOGIN.sub(HIDDEN, text)

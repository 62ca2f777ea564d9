"""Recordings get attached to public bug reports, so they must not say whose machine made them."""

from __future__ import annotations

import dataclasses
import os
import platform
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any

from .. import cache
from ..request import Request, split_command
from .header import Header
from .variables import may_be_recorded

HIDDEN = "(hidden)"
LONGEST_LOOK_BACK = 32  # words, from a flag to its program; a command may have thousands
SHORTEST_SECRET = 8  # a shorter value, such as "1" or "true", also occurs in harmless text
LONGEST_ROOT = len("C:/")  # every path starts with the root, and it gives nothing away
SECRET = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASS(WORD|WD|PHRASE|$)|(^|_)PWD?$|CREDENTIAL|(^|_|API)KEY($|_ID)|AUTH(?!OR($|S|_|ITY))"
    r"|COOKIE|_DSN$|(^|_)SIG(NATURE)?$|BEARER|LICEN[CS]E$",
    re.I,
)
LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
BEARER = re.compile(r"(?<=Bearer )[\w.~+/=-]+")
QUERY = re.compile(r"(?<=[?&])(?P<name>[\w.%-]+)=(?P<value>[^&\s'\"]+)")
SMALL_NUMBER = re.compile(r"\d{1,5}")

# A word of a command may be a script of its own, as after `sh -c`. So these are sought anywhere inside one.
VALUE = r"""(?P<value>(?:'[^']*'|"[^"]*"|[^\s;&|'"])+)"""
ASSIGNED = re.compile(rf"(?<![\w.?&%-])(?P<name>[\w.-]+)={VALUE}")
AFTER_A_FLAG = re.compile(rf"(?<![\w-])(?P<name>--?[\w.-]+)\s+(?!-){VALUE}")
AFTER_A_COLON = re.compile(r"""(?P<name>[\w.-]+)\\?["']?: *\\?["']?(?P<value>[^'"\\\n]+)""")  # a header, or JSON
VARIABLE = re.compile(r"[A-Z_][A-Z\d_]*")
# Flags that take a login, though their names do not say so.
LOGIN_FLAGS = {
    "curl": "-u|-U|-b|--user|--proxy-user",
    "http": "-a",
    "mysql": "-p",
    "redis-cli": "-a",
    "sshpass": "-p",
}
TAKES_A_LOGIN = [
    re.compile(rf"(?<![\w-]){program}\s(?:[^;|\n]*?\s)??(?:{flags})(?:\s+|=|(?![\s-])){VALUE}")
    for program, flags in LOGIN_FLAGS.items()
]


def restored(text: str) -> str:
    """With the home and cache folders of this machine, in a path or a list of paths that was scrubbed."""
    text = re.sub(r"(?<![^\s:;=])~(?=[/\\]|$)", lambda _: str(Path.home()), text)
    return text.replace("(cache)", str(cache.folder("")))


def _could_be_secret(value: str) -> bool:
    """A variable such as SSH_AUTH_SOCK or HF_TOKEN_PATH only says where a secret is."""
    return len(value) >= SHORTEST_SECRET and not (os.path.isabs(value) and os.path.exists(value))


def _is_secrets_name(name: str) -> bool:
    return SECRET.search(name.lstrip("-").replace("-", "_").replace(".", "_")) is not None


def _hidden_unless_plain(match: re.Match[str]) -> str:
    """Any part of a query may be a signature."""
    is_plain = SMALL_NUMBER.fullmatch(match["value"]) and not _is_secrets_name(match["name"])
    return match[0] if is_plain else f"{match['name']}={HIDDEN}"


def _is_private(name: str, value: str) -> bool:
    if VARIABLE.fullmatch(name) and not may_be_recorded(name, value):
        return True
    return _is_secrets_name(name) and not os.path.exists(value)


def _secrets_within(script: str) -> Iterator[re.Match[str]]:
    """The values of `--token X`, `--token=X`, `NAME=X`, `Authorization: X` and `curl -u X`."""
    for pattern in TAKES_A_LOGIN:
        yield from pattern.finditer(script)
    yield from (match for match in ASSIGNED.finditer(script) if _is_private(match["name"], match["value"]))
    for pattern in (AFTER_A_FLAG, AFTER_A_COLON):
        yield from (match for match in _overlapping(pattern, script) if _is_secrets_name(match["name"]))


def _overlapping(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """A harmless value may hold the next name."""
    start = 0
    while match := pattern.search(text, start):
        start = match.start("value")
        if not os.path.exists(match["value"]):
            yield match


def _without(matches: Iterable[re.Match[str]], text: str) -> str:
    kept, end = "", 0
    for start, stop in sorted(match.span("value") for match in matches):
        if start >= end:
            kept += text[end:start] + HIDDEN
        end = max(end, stop)
    return kept + text[end:]


def _command_without_secrets(command: str) -> str:
    """Here even a short one can be told by its place."""
    words = split_command(command)
    cleaned: list[str] = []
    for word in words:
        # With the words before it, and in a form that counts as one value, whatever it holds.
        before, whole = " ".join([*cleaned[-LONGEST_LOOK_BACK:], ""]), re.sub(r"[\s;&|'\"]", "_", word)
        starts = [match.start("value") - len(before) for match in _secrets_within(before + whole)]
        starts = [start for start in starts if start >= 0 and whole[:start] == word[:start]]
        if starts:
            cleaned.append(word[: min(starts)] + HIDDEN)
        else:
            cleaned.append(_without(_secrets_within(word), word))
    return command if cleaned == words else shlex.join(cleaned)


def without_arguments(request: Request) -> Request:
    """For strangers. No list of names finds all that is private in a command."""

    def named(command: str) -> str:
        program, *arguments = split_command(command)
        return shlex.join([PurePath(program).name, *(["ARGUMENTS"] if arguments else [])])

    if request.mode == "watch" and not request.pid:
        return dataclasses.replace(request, target=named(request.target))
    program = request.program and named(request.program)
    return dataclasses.replace(request, program=program, url=request.url and "URL")


def recordable(variables: dict[str, str]) -> dict[str, str]:
    return {name: value if may_be_recorded(name, value) else HIDDEN for name, value in variables.items()}


class Scrubber:
    def __init__(self, request: Request) -> None:
        secrets = [value for name, value in {**os.environ, **request.env}.items() if SECRET.search(name)]
        self._secrets = sorted(filter(_could_be_secret, secrets), key=len, reverse=True)
        folders = {str(cache.folder("")): "(cache)", str(Path.cwd()): ".", str(Path.home()): "~"}
        self._folders = [
            (re.compile(rf"(?<![\w.]){re.escape(folder)}(?=[/\\\s'\"]|$)"), name)
            for folder, name in sorted(folders.items(), key=lambda pair: -len(pair[0]))
            if len(folder) > LONGEST_ROOT
        ]
        self._host = re.compile(rf"(?<![\w-]){re.escape(platform.node() or HIDDEN)}(?![\w-])")

    def header(self, header: Header) -> Header:
        request = dataclasses.replace(header.request, env=recordable(header.request.env))
        plan = dataclasses.replace(header.plan, inherited=recordable(header.plan.inherited))
        if request.program:
            request = dataclasses.replace(request, program=_command_without_secrets(request.program))
        if request.mode == "watch":
            request = dataclasses.replace(request, target=_command_without_secrets(request.target))
        request = self._within(request)
        return dataclasses.replace(header, request=request, plan=self._within(plan))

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
        text = QUERY.sub(_hidden_unless_plain, BEARER.sub(HIDDEN, text))
        return LOGIN.sub(HIDDEN, text)

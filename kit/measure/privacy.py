"""Recordings get attached to public bug reports, so they must not say whose machine made them."""

from __future__ import annotations

import dataclasses
import os
import platform
import re
from pathlib import Path
from typing import Any

from .. import cache
from ..record.header import Header
from ..request import Request

HIDDEN = "(hidden)"
SHORTEST_SECRET = 8  # a shorter value, such as "1" or "true", also occurs in harmless text
LONGEST_ROOT = len("C:/")  # every path starts with the root, and it gives nothing away
SECRET = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASS(WORD|WD|PHRASE|$)|CREDENTIAL|(^|_|API)KEY($|_ID)|AUTH|COOKIE|_DSN$", re.I
)
LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")


def restored(text: str) -> str:
    """With the home and cache folders of this machine, in a path or a list of paths that was scrubbed."""
    text = re.sub(r"(?<![^\s:;=])~(?=[/\\]|$)", lambda _: str(Path.home()), text)
    return text.replace("(cache)", str(cache.folder("")))


class Scrubber:
    def __init__(self, request: Request) -> None:
        secrets = [value for name, value in {**os.environ, **request.env}.items() if SECRET.search(name)]
        self._secrets = sorted((value for value in secrets if len(value) >= SHORTEST_SECRET), key=len, reverse=True)
        folders = {str(cache.folder("")): "(cache)", str(Path.cwd()): ".", str(Path.home()): "~"}
        self._folders = [
            (re.compile(rf"(?<![\w.]){re.escape(folder)}(?=[/\\]|$)"), name)
            for folder, name in sorted(folders.items(), key=lambda pair: -len(pair[0]))
            if len(folder) > LONGEST_ROOT
        ]
        self._host = re.compile(rf"(?<![\w-]){re.escape(platform.node() or HIDDEN)}(?![\w-])")

    def header(self, header: Header) -> Header:
        env = dict(header.request.env)
        for name in filter(SECRET.search, header.request.env):
            env[name] = HIDDEN
        request = self._within(dataclasses.replace(header.request, env=env))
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
        return LOGIN.sub(HIDDEN, text)

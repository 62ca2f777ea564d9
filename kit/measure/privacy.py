"""Recordings get attached to public bug reports, so they must not say whose machine made them."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path
from typing import Any

from .. import cache
from ..request import Request

HIDDEN = "(hidden)"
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
        self._secrets = sorted((value for value in secrets if len(value) >= 8), key=len, reverse=True)
        places = {str(cache.folder("")): "(cache)", str(Path.cwd()): ".", str(Path.home()): "~"}
        self._places = [
            (re.compile(rf"(?<![\w.]){re.escape(place)}(?=[/\\]|$)"), name)
            for place, name in sorted(places.items(), key=lambda pair: -len(pair[0]))
            if len(place) > 3
        ]
        self._host = re.compile(rf"(?<![\w-]){re.escape(platform.node() or HIDDEN)}(?![\w-])")

    def paths(self, value: Any) -> Any:
        """The same data, without secrets, and with paths made relative to the working or home folder."""
        if isinstance(value, dict):
            return {key: self.paths(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.paths(item) for item in value]
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, HIDDEN)
            for pattern, name in self._places:
                value = pattern.sub(name, value)
            return LOGIN.sub(HIDDEN, value)
        return value

    def message(self, text: str) -> str:
        """Free text, such as an error, which may also name the machine."""
        return self._host.sub("(host)", self.paths(text))

    def request(self, request: Request) -> dict[str, Any]:
        options = request.options()
        if request.env:
            options["env"] = {name: HIDDEN if SECRET.search(name) else value for name, value in request.env.items()}
        return dict(self.paths({"target": request.target, **options}))

"""Recordings get attached to public bug reports, so they hold only what is known to be harmless."""

from __future__ import annotations

import copy
import dataclasses
import os
import platform
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from kit.core.options import READ, WATCH
from kit.core.record.header import Header
from kit.core.record.recording import Recording, Unwritten
from kit.core.record.variables import may_be_recorded
from kit.core.request import Request, split_command
from kit.core.runners.base import Settings
from kit.running import cache

from . import harmless
from .commands import recorded_command
from .harmless import HIDDEN

SHORTEST_SECRET = 8  # a shorter value, such as "1" or "true", also occurs in harmless text
LONGEST_ROOT = len("C:/")  # every path starts with the root, and it gives nothing away
URL_IN_TEXT = re.compile(r"""\b(?!hf:)[a-z][a-z+]*://[^\s'"]*[^\s'".,;)]""")
NOTES_LEFT_OUT = "The notes on how the log was read are left out, since they may name a host. Read it again for those."

# The options that take free text, each with the test that its value must pass.
FREE_TEXT: dict[str, Callable[[str], bool]] = {
    "url": harmless.is_url,
    "ready": harmless.is_url_path,
    "step_on": harmless.is_pattern,
    "column": harmless.is_series,
}
MAY_HAVE_GAPS = ("target", "program", *FREE_TEXT, "requirements", "settings", "env")


def restored(text: str) -> str:
    """With the home and cache folders of this machine, in a path or a list of paths that was scrubbed."""
    text = re.sub(r"(?<![^\s:;=])~(?=[/\\]|$)", lambda _: str(Path.home()), text)
    return text.replace("(cache)", str(cache.folder("")))


def options_with_gaps(request: Request) -> list[str]:
    """Those of which a recording has left out some part."""
    return [name for name in MAY_HAVE_GAPS if HIDDEN in str(getattr(request, name))]


def for_a_report(recording: Recording) -> Recording:
    """Without what only this process knows, and without what an earlier release recorded that is hidden today."""
    public = copy.copy(recording)
    public.unwritten = Unwritten()
    if recording.header.is_screened:
        return public
    scrubber = Scrubber(recording.request)
    public.header = scrubber.header(recording.header)
    public.request, public.plan = public.header.request, public.header.plan
    public.notes = [NOTES_LEFT_OUT] if recording.request.mode == READ else list(map(scrubber.message, recording.notes))
    public.end = recording.end and replace(recording.end, detail=scrubber.message(recording.end.detail))
    return public


def without_arguments(request: Request) -> Request:
    """For strangers, who need not even know the names of the user's files."""

    def named(command: str) -> str:
        program, *arguments = split_command(command)
        return shlex.join([PurePath(program).name, *(["ARGUMENTS"] if arguments else [])])

    if request.mode == WATCH and not request.pid:
        return replace(request, target=named(request.target))
    program = request.program and named(request.program)
    return replace(request, program=program, url=request.url and "URL")


def _recorded_variables(variables: dict[str, str]) -> dict[str, str]:
    return {name: value if may_be_recorded(name, value) else HIDDEN for name, value in variables.items()}


def _recorded_settings(settings: Settings) -> Settings:
    return {name: value if harmless.is_setting(name, value) else HIDDEN for name, value in settings.items()}


def _recorded_request(request: Request) -> Request:
    variables = os.environ | request.env
    changes: dict[str, Any] = {
        "env": _recorded_variables(request.env),
        "settings": _recorded_settings(request.settings),
        "requirements": [pin if harmless.is_requirement(pin) else HIDDEN for pin in request.requirements],
    }
    for name, is_harmless in FREE_TEXT.items():
        text = getattr(request, name)
        if text and not is_harmless(text):
            changes[name] = HIDDEN
    if request.program:
        changes["program"] = recorded_command(request.program, variables)
    if request.mode == WATCH and not request.pid:
        changes["target"] = recorded_command(request.target, variables)
    elif request.target.startswith("https://"):
        changes["target"] = re.split("[?#]", request.target)[0]  # the download does not use the rest
    return replace(request, **changes)


def _texts_of(request: Request) -> Iterator[str]:
    """In the same order for a request and for its recorded form."""
    for name in MAY_HAVE_GAPS:
        value = getattr(request, name) or ""
        if isinstance(value, dict):
            value = list(value.values())
        yield from map(str, value if isinstance(value, list) else [value])


def _replacements(request: Request) -> dict[str, str]:
    """What free text may quote of the environment and the request, each with what stands in its place."""
    inherited = {value for name, value in os.environ.items() if not may_be_recorded(name, value)}
    private = {value: HIDDEN for value in inherited if len(value) >= SHORTEST_SECRET and not harmless.is_value(value)}
    for given, recorded in zip(_texts_of(request), _texts_of(_recorded_request(request)), strict=True):
        if given == recorded:
            continue
        private[repr(given)] = repr(recorded)  # between quotation marks, even a short one can be told
        if len(given) >= SHORTEST_SECRET and not harmless.is_file(given):
            private[given] = recorded
    return private


class Scrubber:
    def __init__(self, request: Request) -> None:
        self._replacements = sorted(_replacements(request).items(), key=lambda pair: -len(pair[0]))
        folders = {str(cache.folder("")): "(cache)", str(Path.cwd()): ".", str(Path.home()): "~"}
        self._folders = [
            (re.compile(rf"(?<![\w.]){re.escape(folder)}(?=[/\\\s'\"]|$)"), name)
            for folder, name in sorted(folders.items(), key=lambda pair: -len(pair[0]))
            if len(folder) > LONGEST_ROOT
        ]
        self._host = re.compile(rf"(?<![\w-]){re.escape(platform.node() or HIDDEN)}(?![\w-])")

    def request(self, request: Request) -> Request:
        recorded: Request = self._within(_recorded_request(request))
        return recorded

    def header(self, header: Header) -> Header:
        plan = header.plan
        plan = replace(plan, inherited=_recorded_variables(plan.inherited), settings=_recorded_settings(plan.settings))
        return replace(header, request=self.request(header.request), plan=self._within(plan), is_screened=True)

    def message(self, text: str) -> str:
        """Free text, such as an error, which may quote what the header hides, or name the machine."""
        for private, recorded in self._replacements:
            text = text.replace(private, recorded)
        text = URL_IN_TEXT.sub(lambda url: url[0] if harmless.is_url(url[0]) else HIDDEN, text)
        return self._host.sub("(host)", self._with_short_paths(text))

    def _within(self, value: Any) -> Any:
        """The same record, with all of its paths shortened."""
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return replace(value, **self._within(vars(value)))
        if isinstance(value, dict):
            return {key: self._within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._within(item) for item in value]
        if isinstance(value, str):
            return self._with_short_paths(value)
        return value

    def _with_short_paths(self, text: str) -> str:
        """They are made relative to the working, home or cache folder."""
        for pattern, name in self._folders:
            text = pattern.sub(name, text)
        return text

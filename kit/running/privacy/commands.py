"""A command as a recording holds it: each word that is not known to be harmless is hidden."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from kit.core.record.variables import may_be_recorded
from kit.core.request import split_command
from kit.running.worker.code_names import in_the_file

from . import harmless
from .harmless import HIDDEN

SHORT_FLAG = re.compile(r"-[A-Za-z](?P<value>.*)", re.DOTALL)
ASSIGNMENT = re.compile(r"(?P<name>[A-Z_][A-Z\d_]*)=(?P<value>.*)", re.DOTALL)
DOTTED = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
# As in app:app, app:create() and uvicorn.workers.UvicornWorker.
NAME_IN_A_MODULE = re.compile(rf"(?P<module>{DOTTED})[:.](?P<name>{DOTTED})(\(\))?")
BETWEEN_WORDS_OF_A_SCRIPT = re.compile(r"""[\s;&|<>'"]+""")


def recorded_command(command: str, variables: Mapping[str, str]) -> str:
    """`variables` are those that the program is started with."""
    words = split_command(command)
    kept = Command(words, variables).recorded()
    return command if kept == words else shlex.join(kept)


class Command:
    """It looks at files, and neither runs nor imports anything."""

    def __init__(self, words: list[str], variables: Mapping[str, str]) -> None:
        self._words, self._variables = words, variables
        self._folders_of_modules = list(dict.fromkeys(self._places_to_import_from()))

    def recorded(self) -> list[str]:
        kept = self._words[:1]
        for word in self._words[1:]:
            kept.append(self._recorded_word(word, before=kept[-1]))
        return kept

    def _recorded_word(self, word: str, before: str) -> str:
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and harmless.FLAG_NAME.fullmatch(flag[2:]):
            return word if not equals or self._is_value(value, flag) else f"{flag}={HIDDEN}"
        if short := SHORT_FLAG.fullmatch(word):  # nothing tells -pPASSWORD from -verbose
            return word if not short["value"] or harmless.is_small_number(short["value"]) else HIDDEN
        if assignment := ASSIGNMENT.fullmatch(word):
            return self._recorded_assignment(assignment["name"], assignment["value"], before)
        is_the_program = not before.startswith("-") and self._is_program(word)  # as after `env` or `timeout 9`
        return word if is_the_program or self._is_value(word, before) or self._is_script(word) else HIDDEN

    def _recorded_assignment(self, name: str, value: str, before: str) -> str:
        if may_be_recorded(name, value):
            return f"{name}={value}"
        if Path(before).name != "env" and not ASSIGNMENT.fullmatch(before):
            return HIDDEN  # a token in base32 also ends in an equals sign
        return f"{name}={value if harmless.is_value(value) else HIDDEN}"

    def _is_value(self, text: str, flag: str) -> bool:
        if flag == "--port" and re.fullmatch(harmless.PORT, text):
            return True
        if flag == "-m" and self._module_file(text):
            return True
        return harmless.is_value(text) or self._is_name_in_a_module(text)

    def _is_program(self, word: str) -> bool:
        return shutil.which(word, path=self._variables.get("PATH")) is not None

    def _is_script(self, text: str) -> bool:
        """As after `sh -c`. It is kept whole or not at all, since only its shell knows where a value in it ends."""
        words = BETWEEN_WORDS_OF_A_SCRIPT.split(text.strip())
        if len(words) < 2 or not (self._is_program(words[0]) or words[0] in ("cd", "exec")):
            return False
        return Command(words, self._variables).recorded() == words

    def _is_name_in_a_module(self, text: str) -> bool:
        """`user:password` has the same form, so the module must exist, and its source must have the name."""
        found = NAME_IN_A_MODULE.fullmatch(text)
        path = found and self._module_file(found["module"])
        if not (found and path):
            return False
        names = set(found["name"].split("."))
        return in_the_file(path, names) == names

    def _module_file(self, name: str) -> str | None:
        if not re.fullmatch(DOTTED, name):
            return None
        stems = [os.path.join(folder, *name.split(".")) for folder in self._folders_of_modules]
        files = [path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py"))]
        return next(filter(os.path.isfile, files), None)

    def _places_to_import_from(self) -> Iterator[str]:
        yield os.curdir
        values = (word.rpartition("=")[2] for word in self._words)
        yield from filter(os.path.isdir, values)  # as for --app-dir
        yield from self._variables.get("PYTHONPATH", "").split(os.pathsep)
        if program := shutil.which(self._words[0], path=self._variables.get("PATH")):
            environment = Path(program).parent.parent
            yield from map(str, environment.glob("lib/python*/*-packages"))
        yield from sys.path

"""The words, numbers and addresses that are known to give nothing away. Whatever is not listed here gets hidden."""

from __future__ import annotations

import os
import re

from packaging.requirements import InvalidRequirement, Requirement

from kit.core.errors import InputError
from kit.core.runners import BACKENDS
from kit.core.runners.base import Backend

HIDDEN = "(hidden)"

COMMON_WORDS = re.compile(
    r"true|false|yes|no|on|off|none|auto|run|serve|server|start|worker|exec|cd|-|--|\{port\}"
    r"|debug|info|warning|error|critical|cpu|gpu|npu|cuda|hetero|multi",
    re.IGNORECASE,
)
PATH_WORDS = re.compile(r"|api|v\d|healthz?|healthcheck|readyz?|livez?|ping|status|metrics|models")
SERIES_WORDS = re.compile(
    r"v?mem|memory|(vm)?rss|pss|uss|vsz|vms|res|v?ram|heap|resident|real|virtual|private|working|set|swap|commit(ted)?"
    r"|fb|gpu|used|usage|size|value|peak|process|container|chld|[kmgt]?i?b|[kmg]?bytes",
    re.IGNORECASE,
)
CONSTANTS_OF_RUNTIMES = re.compile(r"ENGINE_[A-Z]+|[A-Za-z]+ExecutionProvider|GPU\.\d|-?\d+")

# Four digits may be a PIN, so a longer number is kept only if it is round, such as 8000 or 4096.
NUMBER = re.compile(r"(?P<whole>0|[1-9]\d{0,11})(?P<fraction>\.\d{1,2})?([kmgt]i?b?|m?s|h)?", re.IGNORECASE)
MOST_DIGITS = 3
PORT = r"(\d{1,5}|\{port\})"
LOCAL_ADDRESS = re.compile(rf"(127\.0\.0\.1|0\.0\.0\.0|localhost|\[::1?\])(:{PORT})?|:\{{port\}}")
URL = re.compile(r"(https?|tcp)://(?P<address>[^/]*)(?P<path>.*)", re.DOTALL)

# The name of a long flag, such as max-requests or accessKey. A generated token mixes its letters and digits.
FLAG_NAME = re.compile(r"[a-z]{1,14}\d{0,2}([-_.][a-z]{1,14}\d{0,2}|[A-Z][a-z]{2,13}){0,7}")
LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")
WORD_OF_A_LANGUAGE = re.compile(r"[A-Z]?[a-z]{1,12}|[A-Z]{1,5}|\d{1,3}")


def is_value(text: str) -> bool:
    """Whether it is harmless wherever it stands."""
    if not text or COMMON_WORDS.fullmatch(text) or LOCAL_ADDRESS.fullmatch(text):
        return True
    return is_small_number(text) or is_url(text) or is_file(text)


def is_file(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text) if text.startswith("~/") else text)


def is_small_number(text: str) -> bool:
    number = NUMBER.fullmatch(text)
    if number is None:
        return False
    whole = number["whole"]
    if len(whole) <= MOST_DIGITS:
        return True
    is_round = len(whole.rstrip("0")) == 1 or int(whole).bit_count() == 1
    return is_round and not number["fraction"]


def is_url(text: str) -> bool:
    """Only one on this machine. Any other names a host, and the path of a webhook is its password."""
    url = URL.fullmatch(text)
    return bool(url and LOCAL_ADDRESS.fullmatch(url["address"]) and is_url_path(url["path"]))


def is_url_path(text: str) -> bool:
    return all(PATH_WORDS.fullmatch(part) for part in text.split("/"))


def is_requirement(text: str) -> bool:
    """A package's name and versions, or a file. The address of a private index may hold a login anywhere."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return is_file(text)
    return requirement.url is None and requirement.marker is None


def is_setting(name: str, value: object) -> bool:
    """One that takes a number or a choice of words has been checked. Free text must be harmless in each part."""
    if not isinstance(value, str) or is_file(value):
        return True
    if all(is_value(part) or CONSTANTS_OF_RUNTIMES.fullmatch(part) for part in re.split("[,:;]", value)):
        return True
    # This comes last, and ends at the first that fits, since it imports the back ends one by one.
    return any(_is_a_checked_value(backend, name, value) for backend in BACKENDS.values())


def _is_a_checked_value(backend: Backend, name: str, value: str) -> bool:
    setting = backend.settings.get(name)
    if setting is None or setting.values is str:
        return False
    try:
        setting.parse(name, value)
    except InputError:
        return False
    return True


def is_pattern(text: str) -> bool:
    """For `--step-on`: one that looks for ordinary words, such as `^frame`."""
    return all(WORD_OF_A_LANGUAGE.fullmatch(word) for word in LETTERS_AND_DIGITS.findall(text))


def is_series(name: str) -> bool:
    """For a log: a name that only says what was measured. Any other word in it may be a host, a pod or a customer."""
    return all(SERIES_WORDS.fullmatch(word) for word in LETTERS_AND_DIGITS.findall(name))


def words_of_series(name: str) -> str:
    """The name, or else those of its words that say what was measured."""
    if is_series(name):
        return name
    return " ".join(filter(SERIES_WORDS.fullmatch, LETTERS_AND_DIGITS.findall(name)))

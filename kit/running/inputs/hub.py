"""Files on Hugging Face: their addresses, and their download."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kit.core.errors import InputError, last_lines
from kit.core.units import size
from kit.running import waiting

PREFIX = "hf://"
HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
REPOSITORY = r"(?P<repository>[^/@]+/[^/@]+)"
REVISION = r"(?P<revision>refs/pr/\d+|refs/convert/[^/]+|[^/]+)"
ADDRESS = re.compile(rf"{PREFIX}{REPOSITORY}(?:@{REVISION})?/(?P<name>.+)")
PAGE = re.compile(rf"/{REPOSITORY}/(?:blob|resolve|raw)/{REVISION}/(?P<name>.+)")

# The client cannot be stopped halfway, so it gets a process of its own.
DOWNLOAD = """\
import sys
from huggingface_hub import hf_hub_download
try:
    path = hf_hub_download(sys.argv[1], sys.argv[2], revision=sys.argv[3] or None)
except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
    sys.exit(type(error).__name__)
sys.stdout.buffer.write(str(path).encode(errors="surrogateescape"))
"""


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str  # empty for the main branch
    name: str


_fetched: dict[HubFile, Path] = {}


def is_address(target: str) -> bool:
    """The kit's own form, or one that was copied from a browser."""
    return target.startswith((PREFIX, *(f"https://{host}/" for host in HOSTS)))


def is_a_repository(target: str) -> bool:
    return is_address(target) and re.fullmatch(r"(hf:/|https://[^/]+)(/[^/]+){2}(/tree/[^/]+)?/?", target) is not None


def parse(target: str) -> HubFile:
    if target.startswith(PREFIX):
        found = ADDRESS.fullmatch(target)
    else:
        found = PAGE.fullmatch(unquote(urlsplit(target).path))
    if found is None:
        raise InputError(
            f"{target} names no file. Paste the address of the model's own file, under Files, "
            "or write it like hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."
        )
    return HubFile(found["repository"], unquote(found["revision"] or ""), found["name"])


def fetch(file: HubFile) -> Path:
    """Into the hub's own cache. The hub is asked once in a process."""
    if file not in _fetched or not _fetched[file].exists():
        _fetched[file] = _download(file)
    return _fetched[file]


def _download(file: HubFile) -> Path:
    def doing() -> str:
        if amount := _bytes_so_far(file):
            return f"downloading {file.name} ({size(amount)} so far)"
        return f"downloading {file.name}"

    variables = {"HF_HUB_DISABLE_TELEMETRY": "1", **os.environ, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    command = [sys.executable, "-P", "-c", DOWNLOAD, file.repository, file.name, file.revision]
    done = waiting.run(command, doing, variables)
    if done.returncode:
        why = last_lines(done.stderr.decode(errors="replace"), 1)
        raise InputError(
            f"{file.name} could not be fetched from {file.repository} on Hugging Face ({why}). "
            "Check the name and the network, log in if the model is private, or give the path of a local copy."
        )
    return Path(done.stdout.decode(errors="surrogateescape"))


def _bytes_so_far(file: HubFile) -> int:
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(os.environ.get("HF_HUB_CACHE", HF_HUB_CACHE))
    blobs = cache / f"models--{file.repository.replace('/', '--')}" / "blobs"
    with contextlib.suppress(OSError):  # it was finished meanwhile
        return sum(part.stat().st_size for part in blobs.glob("*.incomplete"))
    return 0

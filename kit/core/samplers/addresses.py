"""Names the end of a connection in the same way inside the worker and outside it."""

from __future__ import annotations

import os
from typing import Any


def address_key(address: Any) -> str:
    if isinstance(address, tuple) and len(address) > 1:
        return str(address[1])
    if isinstance(address, (str, bytes, os.PathLike)):
        return os.fsdecode(address).replace("\0", "@")
    return ""

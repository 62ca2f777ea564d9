"""An account of RSS: where its growth went, from the end of the imports to the last moment of the first load."""

from __future__ import annotations

from ..recording import Recording
from .evidence import Evidence

PARTS = {
    "loaded model": "Live after loading and one step",
    "cache": "Live, added by later steps, and not a leak",
    "leak": "Live, and added by repeated work",
    "freed but resident": "Given back by a trim",
    "outside malloc": "Resident in mappings of their own: generated code, stacks, private allocators",
    "file-backed": "Code and mapped files, which the kernel can drop",
    "unexplained": "Malloc's headers and fragments; below zero, memory that is live but was never touched",
}


def account(recording: Recording) -> dict[str, float | None]:
    """Bytes for each of PARTS, which add up to the growth of RSS. None where a part was not measured."""
    e = Evidence(recording)
    start, end = e.imported, e.loaded or next(reversed(e.while_loaded), None)
    if start is None or end is None:
        return dict.fromkeys(PARTS)
    growth = end["rss"] - start.get("trimmed_rss", start["rss"])
    later, leaked = e.change("live", e.first_step, end), e.leaked("live", end)
    anonymous = e.change("anonymous", start, end) if "anonymous" in end else None
    parts = {
        "loaded model": e.change("live", start, e.first_step),
        "cache": None if later is None else later - leaked,
        "leak": None if later is None else leaked,
        "freed but resident": end["rss"] - end["trimmed_rss"] if "trimmed_rss" in end else None,
        "outside malloc": e.outside_malloc(start, end) if "mapped" in end else None,
        "file-backed": None if anonymous is None else (e.change("rss", start, end) or 0) - anonymous,
    }
    return {**parts, "unexplained": growth - sum(amount or 0 for amount in parts.values())}

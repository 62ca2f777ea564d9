"""An account of RSS: where its growth went, from the end of the imports to the last moment of the first load."""

from __future__ import annotations

from kit.core.evidence.levels import Evidence
from kit.core.evidence.lost import Lost
from kit.core.evidence.series import change
from kit.core.record.gauges import ANONYMOUS, LIVE, MAPPED, OVERLAP, RSS
from kit.core.record.recording import Recording

from .doubts import OF_THE_STEPS, doubts

PARTS = {
    "loaded model": "Live once it has been loaded and used once",
    "cache": "Live, added by later work, and not a leak",
    "leak": "Live, and added by a leak",
    "freed but resident": "The most that a trim gave back while the model was loaded",
    "outside malloc": "Resident in mappings of their own: generated code, stacks, private allocators",
    "file-backed": "Code and mapped files, which the kernel can drop",
    "unexplained": "Malloc's headers and fragments; below zero, memory that is live but was never touched",
}
# A run that could not tell a cache from a leak has this part too, and neither of those.
NOT_JUDGED = "not judged"
MEANINGS = {**PARTS, NOT_JUDGED: "Live, and added by later work. It may be a cache or a leak."}


def account(recording: Recording) -> dict[str, float | None]:
    """Bytes for each of PARTS, which add up to the growth of RSS. None where a part was not measured."""
    e = Evidence(recording)
    parts: dict[str, float | None] = dict.fromkeys(PARTS)
    if e.imported is None or not e.while_loaded:
        return parts
    start, end = e.imported, e.loaded or e.while_loaded[-1]

    parts["loaded model"] = change(LIVE, start, e.first_step)
    later = change(LIVE, e.first_step, end)
    leaked = e.leaked(LIVE, end)
    if later is not None and not leaked and doubts(e, OF_THE_STEPS):
        parts[NOT_JUDGED] = later
    elif later is not None:
        parts["leak"] = leaked
        parts["cache"] = later - leaked
    if RSS in end.trimmed:
        parts["freed but resident"] = max(each.rss - each.trimmed.get(RSS, each.rss) for each in e.while_loaded)
    if MAPPED in end:
        parts["outside malloc"] = e.outside_malloc(start, end)
    if ANONYMOUS in end:
        summed = (change(RSS, start, end) or 0) + (change(OVERLAP, start, end) or 0)  # as the anonymous part is
        parts["file-backed"] = summed - (change(ANONYMOUS, start, end) or 0)

    untrimmed = end.trimmed.get(RSS, end.rss) + (parts["freed but resident"] or 0)  # a service makes no trims
    growth = untrimmed - start.trimmed.get(RSS, start.rss)
    parts["unexplained"] = growth - sum(amount or 0 for amount in parts.values())
    return parts


def census_account(recording: Recording) -> dict[str, float] | None:
    """What the last census of the first load found, in bytes. None if none was made.

    `lost` leaves out the few blocks that looked lost from the first census on, as every healthy process has those.
    """
    lost_blocks = Lost(recording.main)
    so_far = lost_blocks.with_standing() if recording.request.mode == "watch" else lost_blocks.so_far()
    if not so_far:
        return None
    taken, lost = so_far[-1]
    return {"lost": lost, "reachable": taken.census.live - lost, "free_resident": taken.census.free_resident}


def lost_by_part(recording: Recording) -> dict[str, float | None]:
    """How much of each part nothing points to. None where that does not apply, or no census was made."""
    census, amounts = census_account(recording), account(recording)
    parts: dict[str, float | None] = dict.fromkeys(amounts)
    if census and amounts["leak"] is not None:
        parts["leak"] = min(census["lost"], amounts["leak"])
    return parts

"""The evidence for a leak, and what it means."""

from __future__ import annotations

from kit.core.evidence import containers, series
from kit.core.evidence.course import DAY
from kit.core.evidence.levels import Evidence
from kit.core.record.gauges import LIVE, MAPPED
from kit.core.record.words import Phase, Role
from kit.core.units import counted, duration, size
from kit.core.verdict.amounts import quantity
from kit.core.verdict.findings import Basis, Finding

from .observed import outlook_of_losses
from .words import OCCASIONS, Words, gauge_and_trend, projection, rose, span, subject

ON_CHANGE = {
    True: "It comes only when the input changes: one input, repeated, added nothing.",
    False: "It does not need a change of shape: one input, repeated, added too.",
    None: "",
}
FREED_BY_TEARDOWN = {
    True: "Teardown frees it, so something still refers to it; but a service never gets there.",
    False: "Teardown does not free it.",
    None: "The run could not tell whether teardown frees it.",
}
BY_A_CENSUS = {
    True: "A census of the heap found that nothing points to these blocks.",
    False: "A census of the heap found that it is still reachable.",
    None: "",
}
UNTESTED = "No teardown could test them, so this assumes that the program does not keep its pointers in disguise."


def rise_on_repeats(leak: Finding, e: Evidence) -> Words:
    gauge, trend = gauge_and_trend(leak)
    manner = ", in stairs," if trend.stairs else ""
    evidence = [f"{OCCASIONS[leak.phase]}, {rose(e, leak)} over {span(leak)}{manner} and had not stopped at the end."]
    if leak.in_arena:
        evidence.append(
            f"The ledger sees only {size(trend.rate)} of it a {leak.step_word}. The rest lies in a block that was "
            "taken before, such as a runtime's arena."
        )
    if not leak.lost and not e.work_is_uneven:
        evidence.append("A cache would have stopped, as nothing was new.")
    if leak.phase == Phase.RECHECK:
        evidence.append("The inputs of the first lap do not set it off.")
    evidence += [ON_CHANGE[leak.needs_shape_change], BY_A_CENSUS[leak.lost] if gauge is LIVE else ""]
    meaning = [projection(leak, leak.step_word), FREED_BY_TEARDOWN[leak.freed_by_teardown]]
    if gauge is LIVE and not leak.lost:
        meaning.insert(0, _or_a_buffer(_entries_held(leak, e) or trend.span))
    return Words(evidence, meaning)


def _entries_held(leak: Finding, e: Evidence) -> int | None:
    process = e.control.process if leak.phase == Role.CONTROL else e.main
    holder = containers.holder(process.containers.get(Phase.RECHECK if leak.phase == Phase.RECHECK else Phase.REPLAY))
    return holder.entries if holder else None


def _or_a_buffer(entries: float) -> str:
    return f"It is a leak, or a buffer of more than {entries:,.0f} entries."


def rise_by_the_clock(leak: Finding, e: Evidence) -> Words:
    (gauge, trend), waits = gauge_and_trend(leak), e.table.idle.readings
    what = f"In {trend.span:.1f} s, {rose(e, leak)}"
    evidence = [f"{what}, at a pace that followed the clock and not the work."]
    if series.pace(gauge, waits[0], waits[-1]) > 0:
        evidence = [f"{what}.", "It went on with no work at all, so a timer or a background thread is at work."]
    meaning = [f"That is {quantity(trend.rate * DAY, gauge.resource)} a day, whatever the traffic."]
    if gauge is MAPPED:
        meaning.append("It is address space, which takes memory only where it is touched.")
    if leak.lost is False and (entries := _entries_held(leak, e)):
        meaning.insert(0, _or_a_buffer(entries))
    return Words([*evidence, BY_A_CENSUS[leak.lost]], meaning)


def rise_by_the_load(leak: Finding, e: Evidence) -> Words:
    gauge, trend = gauge_and_trend(leak)
    evidence = [
        f"After each teardown, {subject(e, gauge)} was higher than after the one before: "
        f"{quantity(trend.rise, gauge.resource)} over the last {span(leak, 'load')}.",
        {True: "Nothing points to it.", False: "It is still reachable.", None: ""}[leak.lost],
    ]
    return Words(evidence, [projection(leak, "load"), "A process that loads once never notices."])


def lost_blocks(leak: Finding, e: Evidence) -> Words:
    piling, occasion = leak.piling, OCCASIONS[leak.phase]
    assert piling
    if leak.basis is Basis.LOST_THROUGHOUT:
        occasion = "On repeated and new inputs alike"
    if leak.in_children:
        occasion = "In child processes"
    unit = "new input" if leak.per == "input" else leak.step_word
    evidence = [
        f"{occasion}, censuses of the heap kept finding more blocks that nothing points to: "
        f"{counted(piling.blocks, 'block')}, of {size(piling.bytes)} in all, "
        f"over {duration(piling.span) if leak.per == 'second' else counted(piling.span, unit)}."
    ]
    outlook = projection(leak, unit)
    if e.is_observed:
        outlook = outlook_of_losses(e)
    meaning = [outlook, FREED_BY_TEARDOWN[False] if piling.outlived_teardown else UNTESTED]
    if piling.has_stopped:
        evidence.append("Later inputs lost no more, so it goes on only while work of a new kind comes.")
    if piling.whole is None:
        meaning.insert(0, "It loses at least this much, since stale pointers hide some blocks.")
    elif piling.whole > piling.bytes:
        evidence.append(f"Stale pointers hide some: all blocks of their sizes gained about {size(piling.whole)}.")
    return Words(evidence, meaning)

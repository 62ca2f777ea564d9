"""The evidence for a cache, or for memory that stays behind, and what it means."""

from __future__ import annotations

from kit.core.evidence import shapes
from kit.core.evidence.levels import Evidence
from kit.core.evidence.runtimes import is_in_a_runtime
from kit.core.evidence.series import EXPLAINS, NEARLY_ALL
from kit.core.evidence.table import FEWEST_NEW
from kit.core.record.gauges import GPU_LIVE, GPU_PINNED, GPU_RESERVED, LIVE, MAPPED
from kit.core.record.words import Mark, Phase
from kit.core.units import counted, size
from kit.core.verdict.caches import has_flat_tail, share_that_outlives
from kit.core.verdict.findings import Finding
from kit.core.verdict.leftovers import best_trim, most_spare_on_the_gpu
from kit.core.verdict.pinning import free_space_piles_up
from kit.core.wording import option

from .words import Words, gauge_and_trend, projection, rose, span, subject

ALLOW_FOR_IT = "Allow for it in the memory limit."
NO_LIMIT = "No limit is in sight, so it can still end a service."
UNTIL_A_TRIM = "The allocator reuses it, so it does not pile up. It counts against a memory limit until a trim."

# --- With no limit in sight


def rise_on_new_inputs(cache: Finding, e: Evidence) -> Words:
    work = span(cache, "new input")
    if e.table.new_inputs.schedule_stands_in:
        work = f"{span(cache, 'distinct shape' if e.main.has_shapes else 'distinct input')} of the schedule"
    return _growing(cache, e, f"Over the last {work}, {rose(e, cache)}.")


def table_beside_a_buffer(cache: Finding, e: Evidence) -> Words:
    return _growing(cache, e, f"Over {span(cache, 'new input')}, {cache.holder} gained an entry for each.")


def rise_on_guessed_shapes(cache: Finding, e: Evidence) -> Words:
    assert e.recording.plan.model
    ranges = " ".join(e.recording.plan.model.guessed_shapes)
    what = f"Live heap memory still rose with each new shape when the {span(cache, 'shape')} that the kit chose ran out"
    way_out = "" if cache.ceiling else "Give the shapes that you serve, to see where it stops."
    return _growing(cache, e, f"{what} ({ranges}).", way_out)


def rise_on_output_shapes(cache: Finding, e: Evidence) -> Words:
    what = (
        f"{e.while_loaded[-1].shapes:,} different shapes came, new ones were still coming at the end, and live heap "
        "memory rose with each."
    )
    return _growing(cache, e, "The size of the outputs depends on the data.", what)


def rise_beneath(cache: Finding, e: Evidence) -> Words:
    what = (
        f"In a control run with the runtime's caches small and full, {rose(e, cache)} over {span(cache, 'new input')}."
    )
    return Words([what], [NO_LIMIT])


def _growing(cache: Finding, e: Evidence, *evidence: str) -> Words:
    gauge, _ = gauge_and_trend(cache)
    replayed = e.table.replay.trends.get(gauge)
    repeats = "Repeated work added nothing." if replayed and replayed.flat else ""
    meaning = [_where_it_stops(cache, e), projection(cache, "more distinct input")]
    if gauge is MAPPED:
        meaning.append(f"Only {size(e.outside_malloc(e.first_step, e.loaded))} of it had become resident.")
    return Words([*evidence, repeats, _what_the_control_found(cache, e)], [*meaning, _who_holds_it(cache, e)])


def _where_it_stops(cache: Finding, e: Evidence) -> str:
    ceiling = cache.ceiling
    if ceiling is None:
        is_a_runtimes = cache.resource != "gpu" and is_in_a_runtime(e.recording)
        return "The runtime's caches have a limit, which the run did not reach." if is_a_runtimes else NO_LIMIT
    if ceiling.cause == "shapes":
        return f"It is bounded only by the {ceiling.until:,.0f} shapes that you asked for, at {size(ceiling.size)}."
    times = 1 / e.control.process.start.cache_share
    return (
        f"The runtime's caches have capacities. The control filled them at 1/{times:g} "
        f"of those, which scales to {size(ceiling.size)}. Evictions then leave holes, so RSS creeps a little further."
    )


def _what_the_control_found(cache: Finding, e: Evidence) -> str:
    gauge, _ = gauge_and_trend(cache)
    if e.recording.control is None or not e.control.replay.readings:
        return ""
    is_off = not e.control.process.start.cache_share
    control = f"control run with the runtime's caches {'off' if is_off else 'made small'}"
    on_new, replayed = e.control.new_inputs.trends.get(gauge), e.control.replay.trends.get(gauge)
    rate = cache.ceiling.rate if cache.ceiling else cache.amount
    if is_off and on_new and on_new.flat and on_new.limit < EXPLAINS * rate:
        return f"In a {control}, new inputs added nothing either."
    if replayed is None or replayed.unclear:
        return f"A {control} was too short to look for a leak behind it."
    return f"A {control} found no leak behind it." if replayed.flat else ""


def _who_holds_it(cache: Finding, e: Evidence) -> str:
    share = share_that_outlives(e, cache.gauge) if cache.gauge else None
    if share is None:
        return ""
    if cache.held_by == "model":
        return f"The model holds it: teardown frees {_part(1 - share)}."
    return f"The process holds it: {_part(share)} outlives teardown."


def _part(share: float) -> str:
    return "it" if share > NEARLY_ALL else f"{share:.0%} of it"


# --- With a bound


def level(cache: Finding, e: Evidence) -> Words:
    gauge, model, new = cache.gauge, e.recording.plan.model, e.table.new_inputs
    assert gauge
    what = f"After the first {cache.step_word}, {subject(e, gauge)} rose by {size(cache.amount)}"
    evidence, meaning = [f"{what}, and then levelled off."], [ALLOW_FOR_IT]
    if not has_flat_tail(e, gauge, cache.amount):
        evidence = [f"{what}.", "Repeated work added nothing, but the run did not see it stop rising on new inputs."]
        meaning = [
            "Allow for at least this much in the memory limit.",
            f"More {option('seconds')} would show where it stops.",
        ]
    if model and model.guessed_shapes and model.pool >= FEWEST_NEW:
        evidence.append(f"That holds only for the shapes that the kit chose: {' '.join(model.guessed_shapes)}.")
    elif new.out_of_shapes:
        evidence.append(f"It is bounded only by the {counted(new.input_shapes, 'input shape')} that you asked for.")
        if gauge is LIVE and (cost := shapes.cost_of_a_shape(e)) is not None and shapes.has_smaller_shapes(e):
            meaning.append(f"Each further shape would cost about {size(cost)}.")
    return Words(evidence, [*meaning, _who_holds_it(cache, e)])


def declared_bound(cache: Finding, e: Evidence) -> Words:
    filling = e.table[Phase(cache.phase or Phase.REPLAY)].filling
    assert filling and cache.ceiling
    buffer = filling.largest
    evidence = [
        f"{buffer.name} was still filling at the end, with {buffer.entries:,} entries.",
        f"It declares a bound of {buffer.bound:,}, and at the size of its entries so far, that is "
        f"{size(cache.ceiling.size)}.",
    ]
    if cache.kind != "bounded-cache":
        limit = "your limit" if e.recording.request.given else "the run's memory cap"
        advice = f"Lower its bound of {buffer.bound:,} entries, or keep less alive in each."
        return Words(evidence, [f"That is more than {limit}, so the bound does not save it."], advice)
    return Words(evidence, ["Allow for it in the memory limit: the run did not see it full."])


def garbage(cache: Finding, e: Evidence) -> Words:
    return Words(
        [f"Up to {size(cache.amount)} at a time was garbage in reference cycles, which the kit's collection freed."],
        ["A service holds it until Python's collector next runs, which may be much later."],
        "It is garbage that waits for Python's collector. Break the cycle, or call gc.collect() now and then.",
    )


# --- Memory that stays behind


def trim(retention: Finding, e: Evidence) -> Words:
    reading = best_trim(e)
    assert reading
    moments = {Mark.TEARDOWN: "after teardown", Mark.LOADED: "while the model was loaded"}
    when = moments.get(reading.after, f"in the {reading.phase} phase")
    return Words(
        [f"A trim {when} lowered RSS by {size(retention.amount)}.", "That memory had been freed already."],
        [UNTIL_A_TRIM],
    )


def pinning(retention: Finding, e: Evidence) -> Words:
    free, (_, trend) = free_space_piles_up(e), gauge_and_trend(retention)
    assert free
    unit = retention.step_word if retention.per == "step" else "new input"
    evidence = [
        f"Left alone for {span(retention, unit)}, with no trim, RSS rose by {size(trend.rise)} more than live "
        "bytes did.",
        f"Through the {free.phase} phase, malloc went on taking {retention.rate_of(free.rate)} more than it "
        "had in use.",
        "Small blocks that are kept can each pin a large one that was freed.",
    ]
    return Words(evidence, ["Without a trim, it goes on for as long as those are kept."])


def gpu_reserve(retention: Finding, e: Evidence) -> Words:
    most = most_spare_on_the_gpu(e)
    assert most
    pinned, spare = most[GPU_PINNED], retention.amount - most[GPU_PINNED]
    evidence = [
        f"The GPU's allocator had reserved {size(most[GPU_RESERVED])}, of which {size(most[GPU_LIVE])} was live.",
        f"empty_cache() would give {size(spare)} back, and tensors that are kept pin {size(pinned)}.",
    ]
    advice = f"It is free, and torch.cuda.empty_cache() gives {size(spare)} of it back to other processes."
    if pinned >= EXPLAINS * retention.amount:
        advice = (
            f"Tensors that are kept pin {size(pinned)} of it. Keep them on the CPU, or set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )
    return Words(
        evidence, ["nvidia-smi counts it as used.", "This process can use it again, and no other can."], advice
    )


def first_load(cost: Finding, e: Evidence) -> Words:
    evidence = [
        f"The first teardown left {size(cost.amount)} more than the imports did.",
        f"{counted(len(e.table.loads.readings) - 1, 'further load')} levelled off there.",
    ]
    return Words(evidence, ["The process pays it once, as for a kernel library, a thread pool or a GPU's context."])

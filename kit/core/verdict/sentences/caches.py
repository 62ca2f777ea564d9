"""The evidence for a cache, or for memory that stays behind, and what it means."""

from __future__ import annotations

from kit.core.evidence import shapes
from kit.core.evidence.levels import Evidence
from kit.core.evidence.series import EXPLAINS, NEARLY_ALL
from kit.core.evidence.table import FEWEST_NEW
from kit.core.record.gauges import GPU_LIVE, GPU_PINNED, GPU_RESERVED, LIVE, MAPPED
from kit.core.record.words import Mark, Phase
from kit.core.units import counted, size
from kit.core.verdict.amounts import rate
from kit.core.verdict.caches import has_flat_tail, share_that_outlives
from kit.core.verdict.findings import Finding
from kit.core.verdict.leftovers import best_trim, most_spare_on_the_gpu
from kit.core.verdict.pinning import free_space_piles_up
from kit.core.wording import option

from .words import Words, gauge_and_trend, projection, rose, span, subject

ALLOW_FOR_IT = "Allow for it in the memory limit."
UNTIL_A_TRIM = "The allocator reuses it, so it does not pile up. It counts against a memory limit until a trim."

# --- With no limit in sight


def rise_on_new_inputs(cache: Finding, e: Evidence) -> Words:
    work = span(cache, "new input")
    if e.table.new_inputs.schedule_stands_in:
        work = f"{span(cache, 'distinct shape' if e.main.has_shapes else 'distinct input')} of the schedule"
    return _growing(cache, e, "input", f"Over the last {work}, {rose(e, cache)}, with no limit in sight.")


def table_beside_a_buffer(cache: Finding, e: Evidence) -> Words:
    return _growing(cache, e, "input", f"Over {span(cache, 'new input')}, {cache.holder} gained an entry for each.")


def rise_on_guessed_shapes(cache: Finding, e: Evidence) -> Words:
    assert e.recording.plan.model
    ranges = " ".join(e.recording.plan.model.guessed_shapes)
    what = f"Live heap memory still rose with each new shape when the {span(cache, 'shape')} that the kit chose ran out"
    return _growing(cache, e, "shape", f"{what} ({ranges}).", "Give the shapes that you serve, to see where it stops.")


def rise_on_output_shapes(cache: Finding, e: Evidence) -> Words:
    what = (
        f"{e.while_loaded[-1].shapes:,} different shapes came, new ones were still coming at the end, and live heap "
        "memory rose with each."
    )
    return _growing(cache, e, "shape", "The size of the outputs depends on the data.", what)


def _growing(cache: Finding, e: Evidence, unit: str, *evidence: str) -> Words:
    gauge, _ = gauge_and_trend(cache)
    replayed = e.table.replay.trends.get(gauge)
    repeats = "Repeated work added nothing." if replayed and replayed.flat else ""
    outlook = f"If it has no limit, that is {projection(cache, f'more distinct {unit}')}"
    meaning = [f"{outlook}, so it can still end a service."]
    if gauge is MAPPED:
        meaning = [f"{outlook}.", f"Only {size(e.outside_malloc(e.first_step, e.loaded))} of it had become resident."]
    return Words([*evidence, repeats, _what_the_control_found(cache, e)], [*meaning, _who_holds_it(cache, e)])


def _what_the_control_found(cache: Finding, e: Evidence) -> str:
    gauge, _ = gauge_and_trend(cache)
    if e.recording.control is None:
        return ""
    on_new, replayed = e.control.new_inputs.trends.get(gauge), e.control.replay.trends.get(gauge)
    if on_new and on_new.flat and on_new.limit < EXPLAINS * cache.amount:
        return "In a control run with the runtime's caches off, new inputs added nothing either."
    if replayed is None or replayed.unclear:
        return "A control run with the runtime's caches off was too short to look for a leak behind it."
    return "A control run with the runtime's caches off found no leak behind it." if replayed.flat else ""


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
    what = f"After the first step, {subject(e, gauge)} rose by {size(cache.amount)}"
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
    assert filling
    buffer = filling.largest
    evidence = [
        f"{buffer.name} was still filling at the end, with {buffer.entries:,} entries.",
        f"It declares a bound of {buffer.bound:,}, and at the size of its entries so far, that is "
        f"{size(cache.amount)}.",
    ]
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
    unit = "call" if retention.per == "step" else "new input"
    evidence = [
        f"Left alone for {span(retention, unit)}, with no trim, RSS rose by {size(trend.rise)} more than live "
        "bytes did.",
        f"Through the {free.phase} phase, malloc went on taking {rate(free.rate, 'heap', retention.per)} more than it "
        "had in use.",
        "Small blocks that are kept can each pin a large one that was freed.",
    ]
    return Words(evidence, [f"Without a trim, that is {projection(retention, unit)}."])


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

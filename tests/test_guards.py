"""Each guard earns its place with a recording: the answer is right with the guard, and another without it."""

import lzma

import pytest
from helpers import ROOT
from simulation import KiB, MiB, Program, simulate

import kit
from kit.core.evidence.corrections import CORRECTIONS
from kit.core.record import gauges
from kit.core.record.entries import GpuStatus
from kit.core.verdict.doubts import OF_THE_REST, OF_THE_STEPS
from kit.core.verdict.judge import judge

GUARDS = {guard.__name__: (guards, guard) for guards in (CORRECTIONS, OF_THE_STEPS, OF_THE_REST) for guard in guards}


def stored(name):
    def recording(tmp_path):
        contents = (ROOT / "tests" / name).read_bytes()
        (tmp_path / "r").write_bytes(lzma.decompress(contents) if name.endswith(".xz") else contents)
        return kit.load(tmp_path / "r").recording

    return recording


def simulated(step=None, load=None, figures=None, entries=(), **options):
    return lambda tmp_path: simulate(Program(step, load, figures=figures, entries=entries), **options).recording


def cut_off(tmp_path):
    recording = simulate(Program()).recording
    recording.end = None
    return recording


def still_reaching_other_workers(tmp_path):
    """Each repeat adds a twentieth of what a new input does, as when one request in twenty goes to another worker."""
    recording = stored("recordings/short-cache.recording")(tmp_path)
    recording.main.readings[:] = [each for each in recording.main.readings if each.phase != "recheck"]
    recording.main.censuses.pop()
    for reading in recording.main.readings:
        reading.figures[gauges.LIVE] = 1e8 + 2000 * reading.step + 38_000 * reading.inputs
        reading.figures[gauges.PROCESSES] = 3
    return recording


def up_to_the_first_lap_of_the_recheck(tmp_path):
    recording = simulate(Program(lambda p, i: i > 40 and p.keep(9000))).recording
    rechecks = recording.main.select("recheck")
    recording.main.readings[:] = [each for each in recording.main.readings if each not in rechecks[2:]]
    return recording


def without_a_replay(tmp_path):
    recording = simulate(Program(lambda p, i: p.cache(i, 9000))).recording
    laps = recording.main.select("replay")
    recording.main.readings[:] = [each for each in recording.main.readings if each not in laps[2:]]
    return recording


def a_stranger_fills_a_tmpfs_later(p, now):
    return {gauges.TMPFS: MiB * len(p.process)}


def a_childs_heap_grows(p, now):
    return {gauges.CHILD_LIVE: MiB + 40 * KiB * p.calls, gauges.CHILDREN: 9 * MiB + 40 * KiB * p.calls}


def a_gpu_allocator_takes_large_pieces(p, now):
    live = 64 * KiB * p.calls
    return {gauges.GPU_LIVE: live, gauges.GPU: (50 + live // (2 * MiB)) * 2 * MiB}


def loses_at_the_very_end(p, i):
    if i > 100 and i not in p.model:
        p.model[i] = p.lose(24)


LEAK, DOUBT, BOUNDED = "leak", "inconclusive", "bounded-cache"
# For each guard: its recording, and the right kind.
WITNESSES = {
    "_anyones_files_must_follow_the_replay": (
        simulated(lambda p, i: i > 40 and p.process.update({i: 0}), figures=a_stranger_fills_a_tmpfs_later),
        "steady",
    ),
    "_anyones_files_must_stop_with_the_steps": (simulated(figures=lambda p, now: {gauges.TMPFS: now * MiB}), "steady"),
    "_childrens_heaps_explain_their_pages": (simulated(figures=a_childs_heap_grows), LEAK),
    "_a_gpu_allocators_count_explains_nvmls": (simulated(figures=a_gpu_allocator_takes_large_pieces), LEAK),
    "_a_shared_device_proves_no_leak": (stored("recordings/coarse-control.recording"), DOUBT),
    "_threads_explain_their_stacks": (stored("known/23530.xz"), LEAK),
    "_blocks_and_mappings_explain_their_pages": (stored("known/23212.xz"), BOUNDED),
    "_rss_must_outlast_a_trim": (stored("known/24314.xz"), BOUNDED),
    "_a_full_cache_only_changes_its_entries": (stored("known/full-ring.xz"), "steady"),
    "_a_declared_bound_will_stop_its_share": (stored("known/23212.xz"), BOUNDED),
    "_a_declared_bound_may_hold_the_gpus_growth": (stored("known/filling-deque.xz"), DOUBT),
    "_a_short_look_cannot_overrule_a_long_one": (
        simulated(lambda p, i: p.keep(round(60_000 * 0.5 ** (p.calls / 900))), seconds=20),
        DOUBT,
    ),
    "_a_census_proves_what_the_curve_cannot": (stored("recordings/three-laps.recording"), LEAK),
    "_each_worker_has_its_cache_to_fill": (still_reaching_other_workers, DOUBT),
    "_mappings_must_outgrow_what_a_pool_gives_back": (stored("known/arrow-pool.xz"), DOUBT),
    "broken_run": (cut_off, DOUBT),
    "_too_few_repeats": (without_a_replay, DOUBT),
    "_unclear_repeats": (stored("recordings/coarse-control.recording"), DOUBT),
    "_unfinished_recheck": (up_to_the_first_lap_of_the_recheck, DOUBT),
    "_unproved_losses": (simulated(loses_at_the_very_end, count=140), DOUBT),
    "_losses_or_a_ring": (stored("known/24322.xz"), DOUBT),
    "_untrimmed_creep": (stored("recordings/creep.recording"), DOUBT),
    "_unread_gpu": (simulated(entries=[GpuStatus("", "NVML gave no figure", is_used=True)]), DOUBT),
    "_unclear_loads": (
        simulated(load=lambda p: p.lose(MiB), step_seconds=0.001, seconds=8, costs={"load": 3000}),
        DOUBT,
    ),
}


def answer(recording):
    return [(found.kind, found.resource, found.per, round(found.amount)) for found in judge(recording).findings]


@pytest.mark.parametrize("name", GUARDS)
def test_a_guard_changes_the_answer_of_its_recording(name, tmp_path):
    (guards, guard), (make, kind) = GUARDS[name], WITNESSES[name]
    recording, place = make(tmp_path), guards.index(guard)
    assert judge(recording) == kind, judge(recording)
    right = answer(recording)
    guards.remove(guard)
    try:
        assert answer(recording) != right
    finally:
        guards.insert(place, guard)

"""An all-clear is earned. Each case here hides a leak from some question, and has a twin with nothing to hide."""

import pytest
from helpers import finding
from pytest import approx
from simulation import GiB, MiB, Program, simulate

import kit
from kit.core.record.words import Role

SLOW_LOADS = {"step_seconds": 0.001, "seconds": 8, "costs": {"load": 3000}}


def keeps_each_load(size):
    return lambda p: p.process.update({len(p.process): size})


def frees_each_load(size):
    return lambda p: p.keep(size)


@pytest.mark.parametrize(("load", "kind"), [(keeps_each_load, "leak"), (frees_each_load, "steady")])
def test_a_load_that_fits_only_twice_is_judged_by_what_each_teardown_leaves(load, kind):
    verdict = simulate(Program(load=load(1500 * MiB))).verdict
    assert [(f.kind, f.per, f.amount) for f in verdict.findings] == [("leak", "load", 1500 * MiB)] * (kind == "leak")


@pytest.mark.parametrize(("load", "kind"), [(keeps_each_load, "inconclusive"), (frees_each_load, "steady")])
def test_a_load_that_fits_only_once_is_cleared_only_if_its_teardown_leaves_nothing(load, kind):
    run = simulate(Program(load=load(600 * MiB)), max_memory=GiB)
    assert run.verdict == kind, run.verdict
    assert ("first teardown left 600 MiB" in run.verdict.summary) == (kind == "inconclusive")


@pytest.mark.parametrize(("lost", "kind"), [(MiB, "inconclusive"), (0, "steady")])
def test_slow_loads_are_made_however_late_it_is(lost, kind):
    run = simulate(Program(load=lambda p: p.lose(lost)), **SLOW_LOADS)
    assert run.verdict == kind and run.verdict.horizon["loads"] == 3, run.verdict
    if lost:
        seconds = finding(run, "inconclusive").asks_for
        assert simulate(Program(load=lambda p: p.lose(lost)), **SLOW_LOADS | {"seconds": seconds}).verdict == "leak"


@pytest.mark.parametrize("kept", [32 * MiB, 0])
def test_a_question_that_the_memory_cap_ended_clears_nothing(kept):
    verdict = simulate(Program(lambda p, i: i > 40 and p.keep(kept)), max_memory="512MiB").verdict
    assert verdict.kind in (("inconclusive", "growing-cache", "leak") if kept else ("steady",)), verdict


@pytest.mark.parametrize("lost", [2000, 0])
def test_blocks_that_only_the_first_shapes_lose_are_proved_beside_a_cache(lost):
    def step(p, i):
        if lost and i < 200 and i not in p.process:
            p.process[i] = 0
            p.lose(lost)
        p.cache(i, 50_000)

    verdict = simulate(Program(step), pool=100_000).verdict
    leaks = [(f.lost, f.per, f.amount) for f in verdict.findings if f.kind == "leak"]
    assert leaks == [(True, "input", approx(lost, rel=0.1))] * bool(lost), verdict
    assert [f.amount for f in verdict.findings if f.kind == "growing-cache"] == [approx(50_000, rel=0.1)]


@pytest.mark.parametrize("noise", [0, 100_000, 20 * MiB])
@pytest.mark.parametrize("times_the_limit", [0, 3])
def test_a_leak_above_the_stated_limit_is_never_cleared_whatever_the_noise(noise, times_the_limit):
    clean = simulate(Program(noise=noise)).verdict
    size = round(times_the_limit * clean.limits["heap"])
    verdict = simulate(Program(lambda p, i: p.keep(size), noise=noise)).verdict
    assert verdict.kind in (("leak", "inconclusive") if size else ("steady", "bounded-cache")), verdict


@pytest.mark.parametrize(("in_disguise", "kind"), [(True, "bounded-cache"), (False, "leak")])
def test_a_proof_that_teardown_undoes_makes_the_experiment_begin_again(in_disguise, kind):
    program = Program(lambda p, i: (not in_disguise or p.lost_blocks < 1500) and p.lose(2000))
    program.in_disguise = in_disguise
    run = simulate(program)
    roles = [process.start.role for process in run.recording.processes]
    assert run.verdict == kind and (Role.RETRY in roles) == in_disguise, run.verdict


@pytest.mark.parametrize(("small", "kind"), [(600, "growing-cache"), (60_000, "inconclusive")])
def test_a_doubt_stands_unless_it_is_faint_beside_a_growing_cache(small, kind):
    def step(p, i):
        p.cache(i, 100_000)
        p.keep(round(small * 0.5 ** (p.calls / 900)))  # ever more slowly, and without stopping

    assert simulate(Program(step), seconds=20).verdict == kind


@pytest.mark.parametrize("fail_on", ["leak", "inconclusive", "growing-cache"])
def test_no_gate_passes_a_run_that_was_killed(workload, fail_on):
    path = workload("state.append(bytes(2**20))\nif len(state) == 40: os.kill(os.getpid(), 9)")
    with pytest.raises(AssertionError, match="[Ii]nconclusive"):
        kit.assert_no_leak(path, fail_on=fail_on)


@pytest.mark.parametrize("step_seconds", [0.05, 0.1, 0.15, 0.2, 0.3, 0.5])
@pytest.mark.parametrize("pool", [None, 500])
@pytest.mark.parametrize("seconds", [3, 6, 10])
def test_a_cache_with_no_limit_is_never_called_bounded_however_short_the_run(seconds, pool, step_seconds):
    program, free = Program(lambda p, i: p.cache(i, MiB)), {"start": 0, "load": 0, "reading": 0, "census": 0}
    verdict = simulate(program, step_seconds, seconds=seconds, pool=pool, costs=free).verdict
    assert verdict.kind in ("growing-cache", "inconclusive"), verdict


def notes_its_latest_inputs(p, i):
    """As ONNX Runtime does with shapes."""
    p.cache_at_most(128, i, 24)


def notes_every_input(p, i):
    p.cache(i, 24)


@pytest.mark.parametrize("pool", [None, 10_000], ids=["workload", "model"])
@pytest.mark.parametrize(("step", "kind"), [(notes_its_latest_inputs, "steady"), (notes_every_input, "growing-cache")])
def test_a_slight_rise_on_few_inputs_is_neither_cleared_nor_accused_and_the_advice_settles_it(step, kind, pool):
    early = simulate(Program(step), seconds=5, pool=pool, steps=32)
    doubt = finding(early, "inconclusive")
    assert early.verdict == "inconclusive" and doubt.amount == approx(24), early.verdict
    assert "it takes 683 to see whether it stops" in doubt.evidence
    assert simulate(Program(step), seconds=doubt.asks_for, pool=pool, steps=32).verdict == kind


@pytest.mark.parametrize(("size", "kind"), [(24, "inconclusive"), (200, "growing-cache")])
def test_a_short_list_of_inputs_shows_only_a_cache_whose_entries_are_more_than_bookkeeping(size, kind):
    verdict = simulate(Program(lambda p, i: p.cache(i, size)), count=100).verdict
    assert verdict == kind, verdict
    assert ("thousands of different inputs" in verdict.summary) == (kind == "inconclusive")


def test_a_slight_rise_is_held_against_a_gates_limit():
    run = simulate(Program(lambda p, i: p.cache(i, 100)), count=100)
    assert kit.assert_no_leak(run, max_growth="1KiB").verdict == "inconclusive"
    with pytest.raises(AssertionError, match="could not tell whether growth is below 64 B"):
        kit.assert_no_leak(run, max_growth=64)


def test_a_slight_rise_of_the_heap_casts_no_doubt_on_another_cache():
    def opens_a_file_for_each_input(p, i):
        p.descriptors += i not in p.process
        p.process[i] = 0
        p.cache(i, 24)

    verdict = simulate(Program(opens_a_file_for_each_input), count=100).verdict
    assert [(found.kind, found.resource) for found in verdict.findings] == [("growing-cache", "descriptors")]

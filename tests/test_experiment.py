"""The decisions of the experiment, in simulation: no test here reads the clock or starts a process."""

import math
import threading

import pytest
from helpers import finding
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from simulation import MiB, Program, simulate, steps_by_phase

import kit
from kit.core.record.words import Phase
from kit.core.verdict.growth_limit import Side, side_of_run

USUAL_STEP = 0.008  # seconds
SPEEDS = {"a tenth": 10 * USUAL_STEP, "usual": USUAL_STEP, "ten times": USUAL_STEP / 10}


def ring(p, i):
    p.cache(p.calls % 600, 20_000)


def flushed_log(p, i):
    p.kept = p.calls % 37 * 9000


def opens_a_file(p, i):
    p.descriptors += p.calls % 20 == 0


def frees_a_burst(p, i):
    if p.calls == 3:
        p.free_resident = 64 * MiB


def pins(p, i):
    p.keep(640)
    p.pinned += MiB
    p.free_resident += MiB


def cycles(p, i):
    p.garbage = (p.garbage + MiB) % (90 * MiB)


def library(p):
    p.process["kernels"] = 50 * MiB


# What a program does, its verdict, and the amount of the finding where that has one meaning.
BEHAVIOURS = {
    "steady": ({}, "steady", None),
    "flushed log": ({"step": flushed_log}, "steady", None),
    "lost block": ({"step": lambda p, i: p.lose(24)}, "leak", 24),
    "kept outputs": ({"step": lambda p, i: p.keep(6000)}, "leak", 6000),
    "lost now and then": ({"step": lambda p, i: p.calls % 50 or p.lose(5000)}, "leak", 100),
    "lost on one input": ({"step": lambda p, i: i == 7 and p.lose(3200)}, "leak", 100),
    "late start": ({"step": lambda p, i: p.calls > 700 and p.lose(500)}, "leak", 500),
    "kept on a rare input": ({"step": lambda p, i: i % 100 == 99 and p.keep(80_000)}, "leak", None),
    "descriptors": ({"step": opens_a_file}, "leak", 1 / 20),
    "lost on loading": ({"load": lambda p: p.lose(MiB)}, "leak", MiB),
    "timer": ({"each_second": 100_000}, "leak", 100_000),
    "plan per input": ({"step": lambda p, i: p.cache(i, 20_000)}, "growing-cache", 20_000),
    "few shapes": ({"step": lambda p, i: p.cache(i % 90, 100_000)}, "bounded-cache", 8_900_000),
    "ring": ({"step": ring}, "bounded-cache", None),
    "late stair": ({"step": lambda p, i: p.calls > 500 and p.cache("late", 9 * MiB)}, "bounded-cache", 9 * MiB),
    "garbage": ({"step": cycles}, "bounded-cache", None),
    "freed burst": ({"step": frees_a_burst}, "allocator-retention", 64 * MiB),
    "kernel library": ({"load": library}, "one-time", 50 * MiB),
}


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize("name", BEHAVIOURS)
def test_the_verdict_is_the_same_at_any_speed(name, speed):
    behaviour, kind, amount = BEHAVIOURS[name]
    verdict = simulate(Program(**behaviour), SPEEDS[speed]).verdict
    assert verdict == kind, verdict
    if amount:
        assert verdict.findings[0].amount == approx(amount, rel=0.15), verdict


@pytest.mark.parametrize(("each_second", "each_step", "per"), [(175_000, 0, "second"), (0, 6000, "step")])
def test_a_leak_that_only_the_recheck_finds_is_sized_by_what_drives_it(each_second, each_step, per):
    def step(p, i):
        p.cache(i, 6000)
        if p.calls > 1400:
            p.cache("late", 22 * MiB)
        if i >= 32:
            p.keep(each_step)

    run = simulate(Program(step, each_second=each_second), 2e-5, costs={"census": 2500}, seconds=5)
    phases = list(run.readings.phase.unique())
    assert phases.index("idle") > phases.index("recheck")
    leaks = [(f.per, f.amount) for f in run.verdict.findings if f.kind == "leak"]
    assert leaks == [(per, approx(each_second or each_step, rel=0.15))]


@settings(max_examples=12)
@given(st.floats(0.002, 0.25), st.integers(24, 20_000), st.booleans())
def test_any_loss_is_found_and_its_twin_is_cleared(step_seconds, size, loses):
    verdict = simulate(Program(lambda p, i: loses and p.lose(size)), step_seconds).verdict
    assert [(f.kind, f.amount) for f in verdict.findings] == [("leak", approx(size, rel=0.05))] * loses


@pytest.mark.parametrize("step_seconds", [0.01, 0.2])
def test_a_quiet_run_gets_its_least_evidence_and_little_more(step_seconds):
    steps = steps_by_phase(simulate(Program(), step_seconds))
    assert 1024 <= steps["replay"] < 1400 and 256 <= steps["new inputs"] < 400


def test_slow_imports_loads_and_censuses_take_nothing_from_the_steps():
    run = simulate(Program(), 0.02, costs={"start": 4000, "load": 3000, "census": 500})
    assert run.verdict == "steady" and run.verdict.horizon["repeats"] >= 1024 and run.verdict.horizon["inputs"] > 256
    assert run.verdict.horizon["loads"] >= 3


@pytest.mark.parametrize(("options", "longest"), [({}, 600), ({"seconds": 20}, 20)])
@pytest.mark.parametrize("step_seconds", [0.05, 0.7, 3])
def test_no_run_goes_far_past_its_time(step_seconds, options, longest):
    run = simulate(
        Program(lambda p, i: p.cache(i, 9000)),
        step_seconds,
        costs={"start": 1, "load": 1, "census": 1, "reading": 0.01},
        **options,
    )
    assert run.verdict.horizon["seconds"] < 1.25 * longest + step_seconds, "as docs/method.md allows"
    assert run.verdict.kind in ("growing-cache", "inconclusive"), run.verdict


@pytest.mark.parametrize(("lost", "kind"), [(MiB, "leak"), (0, "steady")])
def test_quick_loads_are_asked_about_though_slow_censuses_took_the_time(lost, kind):
    program = Program(load=lambda p: p.lose(lost))
    run = simulate(program, 0.0005, costs={"census": 2500}, seconds=5)
    assert run.verdict.horizon["seconds"] > 1.125 * 5 and run.verdict.horizon["loads"] >= 3
    assert (run.verdict == "steady") == (kind == "steady"), run.verdict


@pytest.mark.parametrize("step_seconds", [0.3, 2])
def test_a_run_that_was_too_short_asks_for_enough_seconds(step_seconds):
    doubt = finding(simulate(Program(), step_seconds, seconds=3), "inconclusive")
    assert f"seconds={doubt.asks_for}" in doubt.meaning
    assert simulate(Program(), step_seconds, seconds=doubt.asks_for).verdict == "steady"


def test_it_says_how_long_it_expects_to_take():
    seen = []
    run = simulate(Program(), 0.1, seen.append)
    early = next(now for now in seen if now.phase == "replay" and now.seconds_left)
    assert early.seconds + early.seconds_left == approx(run.verdict.horizon["seconds"], rel=0.3)


@pytest.mark.parametrize(
    ("is_time", "kind"), [(lambda now: now.so_far, "leak"), (lambda now: now.steps > 500, "inconclusive")]
)
def test_stop_keeps_the_answer_so_far_once_there_is_one(is_time, kind):
    stop = threading.Event()
    run = simulate(Program(lambda p, i: p.keep(6000)), progress=lambda now: is_time(now) and stop.set(), stop=stop)
    assert (run.verdict.kind, run.info["end"]["how"]) == (kind, "stopped") and len(run.steps) < 2000


@pytest.mark.parametrize("step", [pins, lambda p, i: p.keep(640)], ids=["pins", "twin"])
def test_what_rss_does_when_it_is_left_alone_is_explained(step):
    run = simulate(Program(step), seconds=10)
    assert finding(run, "leak").amount == approx(640)
    retained = [f.amount for f in run.verdict.findings if f.kind == "allocator-retention"]
    assert retained == [approx(MiB, rel=0.01)] * (step is pins) and "does not pile up" not in str(run.verdict)


def pins_at_times(p, i):
    """Each third call, and not at all in the last quarter of the replay."""
    pins(p, i) if p.calls % 3 == 0 and p.calls < 560 else p.keep(640)


@pytest.mark.parametrize(
    ("deployed", "amount"),
    [(None, MiB / 3), (pins, MiB), (lambda p, i: p.keep(640), None)],
    ids=["the worker alone", "worse as deployed", "only in the worker"],
)
def test_retention_is_that_of_pythons_own_allocator_and_a_rest_does_not_hide_it(deployed, amount):
    run = simulate(Program(pins_at_times), seconds=10, deployed=deployed and Program(deployed))
    assert run.recording.main.select(Phase.REPLAY)[-1].step > 750, "so that there was a rest"
    retained = [(f.per, f.amount) for f in run.verdict.findings if f.kind == "allocator-retention"]
    assert retained == ([("step", approx(amount, rel=0.05))] if amount else []), run.verdict.details


@pytest.mark.parametrize("pinned", [MiB, 0], ids=["pins", "twin"])
def test_what_a_growing_cache_pins_decides_when_a_limit_is_reached(pinned):
    def step(p, i):
        p.pinned += pinned * (i not in p.model)
        p.free_resident += pinned * (i not in p.model)
        p.cache(i, 700)

    verdict = simulate(Program(step), deployed=Program(step), given="2GiB").verdict
    retained = [("allocator-retention", "input", approx(MiB, rel=0.01))] * bool(pinned)
    assert [(f.kind, f.per, f.amount) for f in verdict.findings] == [("growing-cache", "input", approx(700)), *retained]
    assert f"reaches 2.00 GiB after {'2,000' if pinned else '3 million'} calls" in verdict.summary


def test_a_second_process_that_was_too_short_to_show_slow_retention_does_not_clear_it():
    def creeps(p, i):
        p.keep(640)
        p.pinned += 6000
        p.free_resident += 6000

    run = simulate(Program(creeps), seconds=60, deployed=Program())
    assert finding(run, "allocator-retention", per="step").amount == approx(6000, rel=0.05)


def test_the_first_census_comes_before_the_stretch_that_is_left_alone():
    """A ring of disguised pointers that was full by then would leave a doubt."""
    run = simulate(Program(ring))
    first, second = (taken.census.phase for taken in run.recording.main.censuses[:2])
    assert (first, second) == ("warm", "replay") and steps_by_phase(run)["left alone"] > 500


def test_retention_that_keeps_rising_fails_the_gate():
    run = simulate(Program(lambda p, i: (pins(p, i), p.keep(-640))), seconds=10)
    assert run.verdict == "allocator-retention"
    with pytest.raises(AssertionError, match="retention: 1.00 MiB a call"):
        kit.assert_no_leak(run)
    kit.assert_no_leak(run, fail_on="inconclusive")
    kit.assert_no_leak(simulate(Program(frees_a_burst), seconds=10))


def test_garbage_is_sized_as_it_piles_up_without_the_kits_collections():
    assert finding(simulate(Program(cycles), 0.002), "bounded-cache").amount == approx(89 * MiB)


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize(
    ("step", "side"),
    [
        (lambda p, i: None, Side.BELOW),
        (lambda p, i: p.keep(800), Side.BELOW),
        (lambda p, i: p.keep(1300), Side.ABOVE),
        (lambda p, i: p.cache(i, 1300), Side.ABOVE),
        (lambda p, i: (p.keep(700), p.cache(i, 700)), Side.ABOVE),
        (opens_a_file, Side.ABOVE),
        (pins, Side.ABOVE),
    ],
)
def test_the_gate_takes_the_same_side_at_any_speed(step, side, speed):
    run = simulate(Program(step), SPEEDS[speed], max_growth=1024)
    assert side_of_run(run.recording, run.verdict, 1024) is side, run.verdict
    assert run.recording.main.count < 4000


@pytest.mark.parametrize(("half_life", "kind"), [(900, "inconclusive"), (math.inf, "leak")])
def test_a_cache_that_fills_ever_more_slowly_is_not_accused_by_a_short_recheck(half_life, kind):
    program = Program(lambda p, i: p.keep(round(60_000 * 0.5 ** (p.calls / half_life))))
    assert simulate(program, seconds=20).verdict == kind

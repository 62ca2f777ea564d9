"""What the findings say where two kinds of growth meet, or the evidence is short. All of it runs in simulation."""

import pytest
from helpers import KiB, finding
from pytest import approx
from simulation import MiB, Program, simulate

import kit
from kit.core.evidence.table import FEWEST_NEW

NEVER_FULL = 10**7
at_three_speeds = pytest.mark.parametrize("step_seconds", [0.002, 0.008, 0.03])


# --- Leaks


def loses_on_a_change(p, i):
    if p.model.get("last") != i:
        p.model["last"] = i
        p.lose(200)


def test_a_leak_says_when_it_comes_and_whether_teardown_frees_it():
    run = simulate(Program(loses_on_a_change), 0.002, given="1GiB")
    lost = finding(run, "leak", per="step")
    assert (lost.needs_shape_change, lost.freed_by_teardown) == (True, False)
    assert "reaches 1.00 GiB after 5.3 million calls" in run.verdict.summary
    kept = finding(simulate(Program(lambda p, i: p.keep(200))), "leak")
    assert (kept.needs_shape_change, kept.freed_by_teardown) == (False, True)


def test_a_leak_that_only_later_inputs_set_off_is_no_cache():
    verdict = simulate(Program(lambda p, i: i % 100 == 50 and p.lose(40_008)), 0.001).verdict
    assert [(f.kind, f.amount) for f in verdict.findings] == [("leak", approx(400, rel=0.1))]


@pytest.mark.parametrize("lost", [1e6, 0], ids=["loses", "twin"])
def test_a_leak_per_load_shows_beside_one_per_step_that_teardown_frees(lost):
    verdict = simulate(Program(lambda p, i: p.keep(50_000), load=lambda p: p.lose(lost))).verdict
    per_load = [("load", approx(lost, rel=0.02))] * bool(lost)
    assert [(f.per, f.amount) for f in verdict.findings] == [("step", approx(50_000)), *per_load]


def test_a_leak_in_the_first_call_of_each_load_shows_even_if_calls_are_slow():
    def step(p, i):
        if not p.model:
            p.model["is_warm"] = True
            p.lose(1e6)

    run = simulate(Program(step), 0.1, costs={"start": 2, "load": 0.1, "reading": 0.1, "census": 1}, seconds=8)
    assert finding(run, "leak", per="load").amount == approx(1e6, rel=0.02)


def test_a_step_that_ignores_its_input_is_not_said_to_have_done_nothing_new():
    uneven, even = (
        " ".join(simulate(Program(step)).verdict.details.split())
        for step in (lambda p, i: p.keep(p.dice.randrange(50_000)), lambda p, i: p.keep(25_000))
    )
    assert "may not depend on `i` alone" in uneven and "nothing was new" not in uneven
    assert "may not depend on `i` alone" not in even and "nothing was new" in even


# --- Outputs whose size depends on the data


@pytest.mark.parametrize("lost", [200, 0], ids=["loses", "twin"])
def test_new_output_shapes_are_not_repeats(lost):
    def step(p, i):
        p.output = str(int(p.dice.expovariate(1 / 60)))
        p.cache(p.output, 50_000)
        if lost:
            p.lose(lost)

    verdict = simulate(Program(step), 0.001).verdict
    assert [f.amount for f in verdict.findings if f.kind == "leak"] == [approx(200, rel=0.1)] * bool(lost)
    assert lost or verdict.kind in ("bounded-cache", "growing-cache"), verdict


def test_a_level_that_swings_with_the_output_is_neither_leak_nor_cache():
    def step(p, i):
        p.output, p.kept = str(int(p.dice.expovariate(1 / 150))), p.dice.randrange(900_000)

    assert simulate(Program(step), 0.001).verdict == "steady"


# --- Beside a ring that is still filling


@at_three_speeds
@pytest.mark.parametrize(
    ("keys", "kind", "holder"), [(NEVER_FULL, "growing-cache", "seen"), (40, "bounded-cache", "ring")]
)
def test_a_small_table_of_inputs_shows_beside_it(keys, kind, holder, step_seconds):
    def step(p, i):
        p.append("ring", 2000, NEVER_FULL)
        if i % keys not in p.model:
            p.model[i % keys] = True
            p.append("seen", 70)

    lead = simulate(Program(step), step_seconds, given=4000 * NEVER_FULL).verdict.findings[0]
    assert (lead.kind, lead.holder) == (kind, holder)


@at_three_speeds
@pytest.mark.parametrize(
    ("besides", "amount", "lost"),
    [
        (lambda p: p.lose(1000), 1000, True),
        (lambda p: p.lose(104), 104, True),
        (lambda p: p.append("kept", 112), 112, False),
    ],
    ids=["as much is lost", "a little is lost", "a little is kept"],
)
def test_it_neither_excuses_a_leak_nor_counts_as_one(besides, amount, lost, step_seconds):
    run = simulate(Program(lambda p, i: (p.append("ring", 1000, NEVER_FULL), besides(p))), step_seconds)
    assert finding(run, "leak", per="step", lost=lost).amount == approx(amount, rel=0.15)


# --- Too little evidence

QUICK_BESIDES = {"start": 2, "load": 0.1, "reading": 0.05, "census": 1}


@pytest.mark.parametrize(
    ("count", "size", "kind"),
    [
        (5, 500_000, "inconclusive"),
        (32 + 3, 500_000, "inconclusive"),
        (32 + 4 * FEWEST_NEW, 500_000, "growing-cache"),
        (5, 0, "steady"),
    ],
)
def test_a_cache_is_called_nothing_on_a_few_inputs(count, size, kind):
    verdict = simulate(Program(lambda p, i: p.cache(i, size)), count=count).verdict
    assert verdict == kind, verdict
    assert kind != "inconclusive" or not any("cache" in each.kind for each in verdict.findings)


def test_too_few_inputs_do_not_pass_a_cache_through_the_gate():
    def run_of(size):
        return simulate(Program(lambda p, i: p.cache(i, size)), count=20, max_growth=KiB)

    with pytest.raises(AssertionError, match="could not tell"):
        kit.assert_no_leak(run_of(200_000))
    assert kit.assert_no_leak(run_of(0)).verdict == "steady"


def opens_a_file(p):
    p.descriptors += 1


@pytest.mark.parametrize(
    ("behaviour", "step_seconds", "costs", "kinds"),
    [
        ({"step": lambda p, i: p.cache(i, 200)}, 0.04, {}, ["growing-cache"]),
        ({"step": lambda p, i: p.keep(40)}, 0.05, {}, ["inconclusive", "leak"]),
        ({"load": opens_a_file}, 0.001, {"load": 800}, ["inconclusive", "leak"]),
    ],
    ids=["new inputs", "repeats", "loads"],
)
def test_an_even_rise_that_the_budget_cut_short_is_not_steady(behaviour, step_seconds, costs, kinds):
    verdict = simulate(Program(**behaviour), step_seconds, costs=QUICK_BESIDES | costs, seconds=6).verdict
    assert verdict.kind in kinds, verdict
    assert simulate(Program(), step_seconds, costs=QUICK_BESIDES | costs, seconds=6).verdict == "steady"


def test_slow_steps_still_get_a_verdict_with_a_coarser_limit():
    leaking, healthy = (
        simulate(program, 0.05, costs=QUICK_BESIDES, seconds=5)
        for program in (Program(lambda p, i: p.lose(20_008)), Program())
    )
    assert finding(leaking, "leak").amount == approx(20_008, rel=0.05)
    assert healthy.verdict == "steady" and healthy.verdict.limits["heap"] > 100


@pytest.mark.parametrize("keeps", [True, False])
def test_gigabytes_a_second_are_judged_within_the_cap(keeps):
    def step(p, i):
        p.kept = p.kept * keeps + 24 * MiB

    run = simulate(Program(step), max_memory="1GiB")
    assert [(f.kind, f.amount) for f in run.verdict.findings] == [("leak", approx(24 * MiB))] * keeps
    assert run.steps["rss"].max() < (1024 + 24) * MiB, "a step is never cut short"

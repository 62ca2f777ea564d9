"""The forecast, against a bare run of the same simulated program. No test here reads the clock or starts a process."""

import dataclasses
import random
from pathlib import Path

import pytest
from helpers import ROOT
from pytest import approx
from simulation import GiB, KiB, MiB, Program, simulate, soak

import kit
from kit.core.protocol.inputs import Listed
from kit.core.verdict.judge import judge
from kit.running.gates import UNBOUNDED, is_as_bad

KEYS = {"peak", "low", "high", "calls", "levels_off", "per_call", "reaches_given_after"}
SMALL = 1 / 64


def mixed(seed):
    """Some of a leak, a cache with no bound, a ring that is filling, and rare large inputs."""
    dice = random.Random(seed)
    lost, cached, entry, large = (dice.choice([0, dice.randint(low, 20 * low)]) for low in (100, 200, 500, 20 * MiB))
    entry *= not (lost and cached)  # beside a proved leak, the glance at new inputs cannot tell a table from a ring
    bound, period = dice.randint(30_000, 90_000), dice.randint(3000, 30_000)

    def step(p, i):
        if lost:
            p.lose(lost)
        if cached and i not in p.model:
            p.model[i] = p.append("TABLE", cached)
        if entry:
            p.append("RING", entry, bound)

    sizes = {"size": lambda i: large if i % period == period - 1 else MiB, "own_peak": 1} if large else {}
    return Program(step, **sizes), not (lost or cached)


@pytest.mark.parametrize("seed", range(24))
def test_the_forecast_of_a_mix_is_near_its_soak(seed):
    (program, levels_off), (twin, _) = mixed(seed), mixed(seed)
    verdict, truth = simulate(program, calls=100_000).verdict, soak(twin, 100_000)
    assert verdict.forecast.peak == approx(truth, rel=0.2) and verdict.forecast.levels_off == levels_off, verdict
    assert verdict.forecast.low <= truth <= verdict.forecast.high, verdict


def kernels(capacity, beneath=0, lost_on_a_miss=0):
    def step(p, i):
        if lost_on_a_miss and i not in p.model:
            p.lose(lost_on_a_miss)
        if beneath:
            p.process.setdefault("table", 0)
            p.process["table"] += beneath * (i not in p.seen)
            p.seen.add(i)
        p.cache_at_most(capacity, i, 200 * KiB)

    program = Program(step)
    program.seen = set()
    return program


def with_small_caches(pool=50_000, options=None, **more):
    real, small = kernels(2560, **more), kernels(40, **more)
    return simulate(real, pool=pool, control=small, cache_share=SMALL, **options or {}).verdict


@pytest.mark.parametrize(("given", "kind"), [(None, "bounded-cache"), ("1GiB", "bounded-cache"), ("400MiB", UNBOUNDED)])
def test_a_cache_with_a_capacity_is_bounded_if_its_ceiling_fits(given, kind):
    verdict = with_small_caches(options={"given": given})
    forecast, fits = verdict.forecast, kind == "bounded-cache"
    assert (verdict.kind, is_as_bad(verdict, UNBOUNDED)) == (kind, not fits), verdict
    assert (forecast.levels_off, forecast.per_call) == (True, 0)
    assert forecast.curve.at(2560).amount == approx(520 * MiB, rel=0.05)
    assert forecast.reaches_given_after == (None if fits else approx(380 * 1024 / 200, rel=0.05))
    assert ("levels off near" if fits else "stops only near") in verdict.summary
    assert verdict.horizon["inputs"] < 1500, "the cache was not followed to its end"


def test_no_date_lies_beyond_the_last_shape():
    verdict = with_small_caches(pool=1800, options={"given": "450MiB"})
    assert verdict == "bounded-cache" and verdict.forecast.reaches_given_after is None, verdict
    assert verdict.forecast.peak == approx(20 * MiB + 1800 * 200 * KiB, rel=0.05)


@pytest.mark.parametrize(("control", "kind"), [(Program(), "bounded-cache"), (None, UNBOUNDED)])
def test_the_shapes_bound_a_cache_only_if_a_control_shows_that_it_is_the_runtimes(control, kind):
    verdict = simulate(Program(lambda p, i: p.cache(i, 7000)), pool=40_000, control=control).verdict
    assert verdict == kind and verdict.forecast.peak == approx(20 * MiB + 40_000 * 7000, rel=0.05), verdict


def test_what_grows_beneath_a_full_cache_has_no_bound():
    verdict = with_small_caches(pool=10**7, beneath=3000)
    assert [(each.kind, each.per) for each in verdict.findings] == [(UNBOUNDED, "input"), ("bounded-cache", None)]
    assert verdict.forecast.per_call == approx(3000, rel=0.1) and verdict.forecast.levels_off is not True


def test_a_leak_that_a_cache_hides_gets_no_all_clear():
    verdict = with_small_caches(lost_on_a_miss=500)
    assert verdict == "leak" and verdict.forecast.per_call == approx(500, rel=0.1), verdict


def test_small_caches_that_do_not_fill_give_no_ceiling():
    verdict = simulate(
        kernels(10**6), pool=10**8, control=kernels(10**6 // 64), cache_share=SMALL, given="9999GiB"
    ).verdict
    assert verdict == UNBOUNDED and verdict.forecast.peak == approx(200 * KiB * 10**6, rel=0.05), verdict


@pytest.mark.parametrize(("bound", "kind"), [(100_000, "bounded-cache"), (3_000_000, "leak")])
def test_a_declared_bound_counts_only_below_the_cap(bound, kind):
    verdict = simulate(Program(lambda p, i: p.append("RING", 4000, bound)), calls=10**7).verdict
    assert verdict == kind and verdict.forecast.levels_off, verdict
    assert verdict.forecast.peak == approx(20 * MiB + 4000 * bound, rel=0.05)


def rarely_large(largest):
    return Program(lambda p, i: None, size=lambda i: largest // 8 ** (i % 4) if i > 200_000 else 100, own_peak=KiB)


def test_the_largest_input_is_tried_and_the_size_that_fits_is_named():
    verdict = simulate(rarely_large(800_000), given="420MiB").verdict
    assert verdict.forecast.peak == approx(20 * MiB + 800_000 * KiB, rel=0.01)
    assert "including the largest" in verdict.outlook and "up to a size of about 410,000" in verdict.outlook
    assert verdict == "steady" and is_as_bad(verdict, UNBOUNDED) and not is_as_bad(verdict, "leak")


def test_an_input_that_would_pass_the_cap_is_not_tried_and_still_counts():
    run = simulate(rarely_large(8_000_000), max_memory="2GiB")
    assert run.readings["peak"].max() < 2 * GiB and "but not the largest" in run.verdict.outlook
    assert run.verdict.forecast.peak == approx(8_000_000 * KiB, rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_a_lists_new_inputs_come_from_all_over_it_and_across_its_sizes(seed):
    dice = random.Random(seed)
    sizes = [dice.randint(1, 1000) for _ in range(dice.randint(2000, 9000))]
    order = list(Listed(None, len(sizes), sizes).new(set(range(32))))
    assert sorted(order) == list(range(32, len(sizes)))
    assert {i * 4 // len(sizes) for i in order[:64]} == {0, 1, 2, 3}
    assert {(sizes[i] - 1) // 125 for i in order[:64]} == set(range(8))


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("samples").rglob("*.recording")), ids=lambda p: p.stem)
def test_an_old_recording_has_a_forecast_or_null(path):
    run = kit.load(path)
    forecast, request = run.verdict.to_dict()["forecast"], run.recording.request
    if forecast is None:
        assert request.mode != "run" or request.schedule_only or run.verdict == "inconclusive"
    else:
        assert forecast.keys() == KEYS and 0 < forecast["low"] <= forecast["peak"] <= forecast["high"]
        assert forecast["levels_off"] is not True or run.verdict.kind != "leak" or not forecast["per_call"]


def test_the_plot_has_a_band_beyond_the_measured_curve_and_the_peak_by_size():
    run = simulate(Program(lambda p, i: p.lose(300), size=lambda i: 1 + i % 64, own_peak=MiB))
    ahead, by_size = run.plot("forecast", "size").axes
    measured, foretold = (line.get_xdata() for line in ahead.lines)
    assert foretold[0] == measured[-1] and foretold[-1] == approx(10**6) and ahead.collections
    assert list(by_size.lines[0].get_xdata()) == [4, 8, 16, 32, 64]
    assert by_size.lines[0].get_ydata()[-1] - by_size.lines[0].get_ydata()[0] == approx(60, abs=1)


def test_later_output_shapes_share_the_kernels_of_the_first():
    """A bare run of Piper was at 4,436 MiB after 3,143 shapes. The run's mean pace would give a third more."""
    recording = kit.load(ROOT / "data" / "recordings" / "piper" / "before.recording").recording
    recording.request = dataclasses.replace(recording.request, calls=3143)
    forecast = judge(recording).forecast
    assert forecast.peak == approx(4436 * MiB, rel=0.2) and forecast.low < 4436 * MiB < forecast.high


def test_outputs_whose_shapes_are_running_out_will_not_fill_the_capacity():
    """A bare run of 20,000 calls ends at 165 MiB. The capacity alone would allow for over 1 GiB."""
    verdict = kit.load(ROOT / "data" / "recordings" / "keypoints" / "2024.3-fresh.recording").verdict
    assert verdict.forecast.peak == approx(165 * MiB, rel=0.2) and verdict.forecast.high > GiB
    assert "a new output shape" not in verdict.headline

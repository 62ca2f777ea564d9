"""The verdict on a log of memory."""

import numpy as np
import pytest
from helpers import GiB, MiB, cli_json, finding
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import kit
from kit.core.evidence.course import DAY, course
from kit.core.record.gauges import ANONYMOUS

HOUR = 3600


def log(folder, seconds, values, name="rss"):
    rows = "".join(f"{1_700_000_000 + t:.0f},{value:.0f}\n" for t, value in zip(seconds, values, strict=True))
    (folder / "log.csv").write_text(f"timestamp,{name} (bytes)\n{rows}")
    return folder / "log.csv"


def week(a_day, days=7, phase=0, seed=0):
    """A service that warms up in an hour, and swings by 300 MiB each day."""
    t = np.arange(0, days * DAY, 60.0)
    noise = np.random.default_rng(seed).normal(0, 10 * MiB, len(t))
    return t, GiB * (1 - 0.3 * np.exp(-t / HOUR)) + 150 * MiB * np.sin(
        2 * np.pi * t / DAY + phase
    ) + noise + a_day * t / DAY


def test_a_slow_rise_beneath_a_daily_cycle_gets_its_rate_and_a_date(tmp_path):
    status, answer = cli_json("read", log(tmp_path, *week(20 * MiB)), "--given", "2GiB", "--plot", tmp_path / "p.png")
    (rise,) = answer["findings"]
    assert (status, rise["kind"], rise["per"]) == (3, "inconclusive", "second")
    assert rise["amount"] * DAY == approx(20 * MiB, rel=0.1)
    assert "would reach 2.00 GiB in 4" in rise["meaning"] and "watch --pid PID --census" in rise["meaning"]
    assert cli_json("show", answer["recording"]) == (status, answer)


@settings(max_examples=30)
@given(st.floats(2, 9), st.floats(0, 7), st.integers(0, 99), st.sampled_from([0, 0, 80 * MiB, GiB]))
def test_a_daily_cycle_is_no_trend_and_hides_none(days, phase, seed, a_day):
    seen = course(*week(a_day, days, phase, seed), ANONYMOUS.floors["second"], wanders=True)
    assert seen.rate * DAY == approx(a_day, rel=0.25)


@pytest.mark.parametrize("rises", [True, False])
def test_restarts_split_the_series(tmp_path, rises):
    t = np.arange(0, 20 * HOUR, 30.0)
    age = t % (6 * HOUR + 90)
    values = 200 * MiB + (age * 40_000 if rises else np.minimum(age, 300) * MiB)
    verdict = kit.read_log(log(tmp_path, t, values)).verdict
    assert "3 restarts" in str(verdict.notes)
    assert [f.amount for f in verdict.findings] == [approx(40_000, rel=0.05)] * rises


def test_a_new_release_that_rises_is_not_cleared_by_the_long_calm_before_it(tmp_path):
    t = np.arange(0, 30 * HOUR, 60.0)
    values = np.where(t < 26 * HOUR, GiB, 400 * MiB + (t - 26 * HOUR) * 10_000)
    assert finding(kit.read_log(log(tmp_path, t, values)), "inconclusive").amount == approx(10_000, rel=0.05)


def test_a_rise_beneath_a_collectors_sawtooth(tmp_path):
    t = np.arange(0, 4 * HOUR, 10.0)
    teeth = GiB + t % 610 * MiB / 2

    def of_one_process(values):
        rows = "".join(f"MEM {value / MiB:.6f} {1_700_000_000 + at:.4f}\n" for at, value in zip(t, values, strict=True))
        (tmp_path / "run.dat").write_text(f"CMDLINE java\n{rows}")
        return kit.read_log(tmp_path / "run.dat")

    assert of_one_process(teeth).verdict == "steady"
    assert finding(of_one_process(teeth + 15_000 * t), "inconclusive").amount == approx(15e3, rel=0.3)


@pytest.mark.parametrize(
    ("every", "lives", "kind"), [(600, 20, "inconclusive"), (120, 4100, "inconclusive"), (20, 99, "steady")]
)
def test_falls_that_may_be_kills_clear_nothing(tmp_path, every, lives, kind):
    t = np.arange(0, every * lives, every / 20)
    verdict = kit.read_log(log(tmp_path, t, 3 * GiB + t % every / every * GiB)).verdict
    assert verdict == kind
    assert [f.amount for f in verdict.findings] == [approx(GiB / every, rel=0.05)] * (kind != "steady")


@pytest.mark.parametrize(("cell", "least", "most"), [("3.2g", 100 * MiB, GiB), ("3276.8m", 0, 20 * MiB)])
def test_a_log_claims_to_see_no_less_than_its_rounding(tmp_path, cell, least, most):
    (tmp_path / "log.csv").write_text("seconds,rss\n" + "".join(f"{k},{cell}\n" for k in range(601)))
    verdict = kit.load(kit.read_log(tmp_path / "log.csv").path).verdict
    assert verdict == "steady" and least < verdict.limits["resident"] * 300 < most


def test_a_level_log_states_its_horizon_and_a_short_one_clears_nothing(tmp_path):
    run = kit.read_log(log(tmp_path, *week(0)))
    assert run.verdict == "steady" and "cover 7 days" in run.verdict.reach and len(run.readings) <= 4000
    assert "Memory report: steady" in run.report(tmp_path / "report.md").read_text()
    assert kit.read_log(log(tmp_path, range(3), [GiB] * 3)).verdict == "inconclusive"


def test_a_log_of_a_gpu(tmp_path):
    rows = "".join(f"2026/03/01 10:{k:02}:00.000, {1000 + 10 * k} MiB\n" for k in range(60))
    (tmp_path / "gpu.csv").write_text(f"timestamp, memory.used [MiB]\n{rows}")
    run = kit.load(kit.read_log(tmp_path / "gpu.csv", given="2GiB").path)
    rise = finding(run, "inconclusive", resource="gpu")
    assert rise.amount == approx(10 * MiB / 60) and "in 46 minutes" in rise.meaning and run.plot().axes


@pytest.mark.parametrize(
    ("shape", "rises"),
    [
        pytest.param(np.sqrt, True, id="slowing"),
        pytest.param(lambda u: np.maximum(0, u - 0.94) / 0.06, True, id="only just begun"),
        pytest.param(lambda u: np.floor(3 * u + 0.6) / 3, True, id="resting between stairs"),
        pytest.param(lambda u: np.minimum(u, 0.75), False, id="full for the last quarter"),
        pytest.param(lambda u: 1.0 * (u > 0.4), False, id="one stair"),
        pytest.param(lambda u: -u, False, id="falling"),
    ],
)
def test_shapes_that_try_to_fool_it(shape, rises):
    t = np.linspace(0, HOUR, 1000)
    y = GiB + 300 * MiB * shape(t / HOUR) + np.random.default_rng(0).normal(0, 3 * MiB, len(t))
    assert bool(course(t, y, ANONYMOUS.floors["second"], wanders=True).rate) == rises


@pytest.mark.parametrize("hours", [0.5, 4, 10])
@pytest.mark.parametrize("an_hour", [0, 40 * MiB])
def test_a_rise_between_small_restarts(tmp_path, hours, an_hour):
    t = np.arange(0, 30 * HOUR, 60.0)
    values = GiB + an_hour * (t % (hours * HOUR)) / HOUR + np.random.default_rng(0).normal(0, MiB / 4, len(t))
    findings = kit.read_log(log(tmp_path, t, values)).verdict.findings
    assert [f.amount * HOUR for f in findings] == [approx(an_hour, rel=0.1)] * bool(an_hour)


def test_a_straight_line_has_a_narrow_range(tmp_path):
    t = np.arange(0, HOUR, 10.0)
    (rise,) = kit.read_log(log(tmp_path, t, GiB + 50_000 * t)).verdict.findings
    assert (rise.low, rise.high) == approx((50_000, 50_000), rel=0.01)


@pytest.mark.parametrize("a_step", [0, 3000])
def test_a_log_that_counts_is_judged_by_the_step(tmp_path, a_step):
    rows = "".join(f"{k},{GiB + a_step * k}\n" for k in range(0, 400_000, 1000))
    (tmp_path / "loop.csv").write_text(f"iteration,rss_bytes\n{rows}")
    run = kit.load(kit.read_log(tmp_path / "loop.csv", given="4GiB").path)
    assert [(f.per, f.amount) for f in run.verdict.findings] == [("step", approx(a_step))] * bool(a_step)
    assert "cover 399,000 steps" in run.verdict.reach and run.plot().axes[0].get_xlabel() == "steps"
    assert not any(word in str(run.verdict) for word in ("second", "hour", "day"))

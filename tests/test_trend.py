"""The decision rule, on canned numbers."""

import numpy as np
import pytest
from helpers import KiB, MiB
from hypothesis import example, given
from hypothesis import strategies as st

from kit.core.evidence.trend import classify, classify_from_cold
from kit.core.record.gauges import Floor

FLOOR = Floor(16, 16 * KiB)
seeds = st.integers(0, 2**32)


def readings(steps=100_000, seed=0):
    """Where the experiment takes them: at whole laps, ever further apart."""
    random, x = np.random.default_rng(seed), [0]
    while x[-1] < steps:
        x.append(x[-1] + 32 * max(1, int(x[-1] / 1024 * random.uniform(0.7, 1))))
    return np.array(x, float)


X = readings()
END = X[-1]


def doubling(x, rate):
    return 2 ** np.ceil(np.log2(np.maximum(x * rate, 64 * KiB)))


LEAKS = {
    "every step": (72 * X, 72),
    "once in a thousand": (X // 1000 * 100_000, 100),
    "only five times": (X // 19_000 * 1_900_000, 100),
    "doubling store": (doubling(X, 300), 300),
    "doubling store after a cache": (doubling(X, 300) + (X > 2000) * 60 * MiB, 300),
    "doubling store that starts empty": (doubling(X, 25) * (64 * KiB < X * 25), 25),
    "late start": (np.maximum(X - 0.6 * END, 0) * 200, 200),
    "behind a ring buffer": (np.minimum(X, END / 2) * 5000 + 64 * X, 64),
    "under one huge stair": ((X > 0.9 * END) * 500 * MiB + 64 * X, 64),
    "under several stairs": (sum((at * END < X) * 50 * MiB for at in (0.01, 0.1, 0.55, 0.6)) + 64 * X, 64),
    "after an early release": ((X < 0.1 * END) * 500 * MiB + 64 * X, 64),
}
HEALTHY = {
    "flat": 0 * X,
    "below the floor": 12 * X,
    "ring buffer": np.minimum(X, END / 2) * 5000,
    "ring buffer that fills late": np.minimum(X, 0.8 * END) * 5000,
    "one late stair": (X > 0.97 * END) * 64.0 * MiB,
    "two early stairs": ((X > 1000) * 1.0 + (X > 2000)) * MiB,
    "arena that doubled and stopped": doubling(np.minimum(X, END / 10), 3000),
    "sawtooth": X % 1000 * 50_000,
    "one long tooth": X % (0.6 * END) * 500,
    "filling at random": 64 * MiB * (1 - np.exp(-X / (END / 30))),
}


@pytest.mark.parametrize("name", LEAKS)
def test_leaks_are_found_and_sized(name):
    y, rate = LEAKS[name]
    trend = classify(X, y, FLOOR)
    assert trend.growing
    assert trend.rate == pytest.approx(rate, rel=0.05)


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_series_are_flat(name):
    assert classify(X, HEALTHY[name], FLOOR).flat


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, 64 * MiB * (1 - np.exp(-X / (END / 3)))),  # slowing, and not yet level
        (X, X // (0.45 * END) * 64 * MiB),  # two stairs, and the third is not due yet
        (X, np.maximum(X - 0.93 * END, 0) * 1000),  # it has only just begun
        (X[:5], 64 * X[:5]),  # steady, but too little in all
        (X[:2], X[:2]),
    ],
)
def test_it_does_not_guess(x, y):
    assert classify(x, y, FLOOR).unclear


@given(st.integers(3, 200), st.floats(1, 64), st.sampled_from([FLOOR, Floor(128, 16 * KiB), Floor(64, MiB)]))
def test_an_even_rise_is_never_flat_however_short(points, times_the_floor, floor):
    x = np.arange(float(points))
    assert not classify(x, 1.01 * times_the_floor * floor.rate * x, floor).flat


def test_a_short_rise_is_even_only_if_it_keeps_its_pace():
    x = np.arange(58.0)
    assert classify(x, 248 * x, FLOOR).too_short
    assert classify(x, 248 * x + (x > 2) * 30 * KiB, FLOOR).too_short
    assert classify(x[:3], x[:3], Floor(0, 3)).too_short, "a descriptor on each of two reloads"
    assert classify(x, 100 * np.minimum(x, 30), FLOOR).flat
    assert classify(x[:3], np.array([0, 3000.0, 3000]), FLOOR).flat


def test_a_short_look_at_a_known_sawtooth_is_no_leak():
    x = X[:40]
    assert classify(x, 200 * x, FLOOR).growing
    assert classify(x, 200 * x, FLOOR, known_noise=400_000).flat


@pytest.mark.parametrize(("per_shape", "flat"), [(0, range(194, 201)), (256 * KiB, range(3))])
def test_an_arena_under_outputs_of_random_size_is_told_from_a_cache_of_shapes(per_shape, flat):
    def is_flat(seed):
        x, sizes = np.arange(300.0), np.random.default_rng(seed).gamma(6, 1 / 6, 300)
        arena, outputs = 50 * MiB * np.maximum.accumulate(sizes), 4 * MiB * sizes
        return classify_from_cold(x, arena + outputs + per_shape * x, FLOOR).flat

    assert [is_flat(seed) for seed in range(200)].count(True) in flat


@given(seeds, st.floats(2, 7), st.integers(2_000, 300_000))
def test_noise_alone_is_never_a_leak(seed, size, steps):
    x = readings(steps, seed)
    trend = classify(x, np.random.default_rng(seed).normal(0, 10**size, len(x)), FLOOR)
    assert not trend.growing


@given(seeds, st.floats(0.001, 0.8), st.floats(1.5, 6), st.floats(0, 4))
def test_whatever_fills_and_stops_is_flat(seed, full_at, size, noise):
    y = np.minimum(X, full_at * END) * 10**size + np.random.default_rng(seed).uniform(0, 10**noise, len(X))
    assert classify(X, y, FLOOR).flat


@given(seeds, st.floats(1.8, 6), st.integers(1, 3000), st.floats(0, 0.3), st.floats(0, 4.3))
@example(seed=0, size=1.8125, period=2444, full_at=0.009765625, noise=0)
def test_a_leak_is_sized_whatever_its_period_its_cache_and_its_noise(seed, size, period, full_at, noise):
    rate = 10**size
    y = X // period * period * rate + np.minimum(X, full_at * END) * 1000
    trend = classify(X, y + np.random.default_rng(seed).uniform(0, 10**noise, len(X)), FLOOR)
    assert trend.growing
    assert trend.rate == pytest.approx(rate, rel=0.1)


@given(seeds, st.floats(2, 7))
def test_the_stated_limit_is_honest(seed, size):
    """A leak of a few times the limit, added to the same noise, is not called flat."""
    noise = np.random.default_rng(seed).uniform(0, 10**size, len(X))
    clean = classify(X, noise, FLOOR)
    assert clean.flat
    assert not classify(X, noise + 2 * clean.limit * X, FLOOR).flat

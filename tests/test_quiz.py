"""The quiz, without a browser."""

from helpers import ROOT, KiB, MiB

import kit
from kit.teaching import Quiz

KINDS = {
    "calibration": "allocator-retention",
    "compiled": "growing-cache",
    "dropped": "leak",
    "history": "leak",
    "kernels": "one-time",
    "plans": "growing-cache",
    "recent": "bounded-cache",
    "registry": "leak",
}


def stored(name):
    return kit.load(ROOT / "data" / "recordings" / "quiz" / f"{name}.recording")


def test_each_workload_has_the_verdict_that_its_explanation_gives():
    assert {name: stored(name).verdict.kind for name in KINDS} == KINDS


def test_the_quiz_counts_ignores_a_double_click_and_sums_up(monkeypatch):
    monkeypatch.chdir(ROOT / "notebooks")
    unfinished = stored("plans")
    unfinished.recording.end = None
    quiz = Quiz([stored("calibration"), stored("dropped"), unfinished])
    marks = {"allocator-retention": "No, it is not leak.", "leak": "Right.", "inconclusive": "does not count"}
    for number in (1, 2, 3):
        assert f"{number} of 3" in quiz._status.value and len(quiz._clues.children) == 1
        for button in [*quiz._experiments.values()] * 2:
            button.click()
        assert len(quiz._clues.children) == 6
        quiz._answers["leak"].click()
        quiz._answers["steady"].click()
        assert marks[quiz._run.verdict.kind] in quiz._explanation.value
        quiz._next.click()
        quiz._next.click()
    assert "You had 1 of 2 right" in quiz._status.value and "calibration" in quiz._explanation.value


def test_only_the_census_tells_the_quizs_pair_apart():
    kept, lost = stored("compiled"), stored("dropped")
    assert (kept.verdict.kind, lost.verdict.kind) == ("growing-cache", "leak")
    for run in (kept, lost):
        live = run.readings.groupby("phase")["live"]
        assert live.last()["replay"] - live.first()["replay"] < 16 * KiB
        assert live.last()["teardown"] > 0.99 * live.last()["new inputs"] > 8 * MiB

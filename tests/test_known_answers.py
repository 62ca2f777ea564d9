"""Recordings whose answers are known, judged again. No test here reads the clock or starts a process.

A generated workload's answer is the generator's, and its file is named by its seed. There is one for each behaviour. To
keep them small, their steps hold only the input, a rounded time, live bytes and RSS. A real runtime's answer is the one
that its notebook explains.
"""

import csv
import lzma

import pytest
from helpers import ROOT
from pytest import approx

import kit

with open(ROOT / "tests" / "known" / "answers.csv", newline="") as file:
    ANSWERS = list(csv.DictReader(file))


def judged(path, tmp_path):
    if path.suffix == ".xz":
        (tmp_path / "unpacked").write_bytes(lzma.decompress(path.read_bytes()))
        path = tmp_path / "unpacked"
    return kit.load(path).verdict


@pytest.mark.parametrize("known", ANSWERS, ids=lambda known: known["what"])
def test_a_recording_gets_its_known_answer(known, tmp_path):
    verdict = judged(ROOT / known["recording"], tmp_path)
    assert verdict == known["kind"], verdict
    if known["amount"]:
        wanted = known["kind"], known["per"] or None
        amounts = [found.amount for found in verdict.findings if (found.kind, found.per) == wanted]
        assert approx(float(known["amount"]), rel=0.1) in amounts, verdict


def test_what_is_kept_in_a_librarys_own_allocator_is_a_leak_of_its_mappings(tmp_path):
    """The twin of arrow-pool.xz, which keeps nothing."""
    verdict = judged(ROOT / "tests" / "known" / "arrow-pool-leak.xz", tmp_path)
    assert ("leak", "mappings") in [(found.kind, found.resource) for found in verdict.findings], verdict


def test_an_unclear_rise_in_the_recheck_is_forecast_to_go_on(tmp_path):
    """A rare input keeps about 170 B a call, beside a ring that hides it from the replay."""
    verdict = judged(ROOT / "tests" / "known" / "41742.xz", tmp_path)
    assert verdict == "inconclusive" and verdict.forecast.per_call == approx(170, rel=0.25)

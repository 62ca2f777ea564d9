"""Each study is one page to hand on, from its result or from its folder."""

import math
import re

import pytest
from helpers import HOSTILE, MiB, Tags, cli

import kit
from kit.extensions.studies.choice import recommendation
from kit.extensions.studies.table import FIGURES, MEDIAN_MS, PEAK_RSS, Row, Summary


def row(label, verdict, mebibytes, milliseconds, steps=100, error=None):
    values = {PEAK_RSS: mebibytes * MiB, MEDIAN_MS: milliseconds}
    figures = {figure: Summary(values.get(figure, math.nan), math.nan, math.nan, False) for figure in FIGURES}
    return Row(label, verdict, 3, steps, figures, error)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([row("a", "steady", 200, 5), row("b", "bounded-cache", 100, 5)], "Choose b: on this schedule it peaks at 100"),
        ([row("a", "steady", 200, 5), row("b", "leak", 100, 1)], "Choose a: on this schedule it peaks at 200"),
        ([row("a", "steady", 200, 5), row("b", "leak", 100, 1)], "b leaks."),
        ([row("a", "steady", 200, 1), row("b", "steady", 100, 5)], "If time matters more than memory, choose a"),
        ([row("a", "steady", 100, 5), row("b", "steady", 101, 5.1)], "Choose any of a, b"),
        ([row("a", "leak", 100, 5), row("b", "growing-cache", 200, 5)], "None is shown to be bounded. b does best"),
        ([row("a", None, 200, 5), row("b", None, 100, 5, steps=50)], "Choose a"),
        ([row("a", None, 200, 5)], "None was checked for a leak"),
        ([row("a", None, 200, 5, error="It crashed.")], "none can be recommended"),
    ],
)
def test_the_recommendation(rows, words):
    assert words in recommendation(rows)


def test_a_comparison_is_one_page_from_its_result_and_from_its_folder(workload, tmp_path):
    path = workload("state.setdefault(i % int(os.environ['BOUND']), b'k' * 2**20)", setup="return {}")
    variants = {HOSTILE: {"env": {"BOUND": "64"}}, "small": {"env": {"BOUND": "2"}}}
    options = {"repeats": 1, "verdicts": False, "env": {"TOKEN": "hf_abcdefghijklmnop"}}
    result = kit.compare(path, variants, out=tmp_path / "study", **options)
    moved = (tmp_path / "study").rename(tmp_path / "moved")
    assert cli("report", moved, "--out", tmp_path / "a.html", "--out", tmp_path / "a.md").returncode == 0
    moved.rename(tmp_path / "study")
    assert result.report(tmp_path / "b.html").read_text() == (tmp_path / "a.html").read_text()

    page, text = Tags((tmp_path / "a.html").read_text()), (tmp_path / "a.md").read_text()
    for words in (HOSTILE, "Choose small", "true peak", "workload.py"):
        assert words in page.text and words in text
    assert "script" not in page.names and "RSS rose by" in page.alts[0]
    assert "hf_abc" not in page.text + text + (tmp_path / "study" / "study-1.json").read_text()
    assert "alert" not in re.sub(r"^(`{4,})\n.*?^\1$", "", text, flags=re.DOTALL | re.MULTILINE)


def test_a_limit_is_a_page_too_and_the_latest_study_of_a_folder_counts(workload, tmp_path):
    kit.compare(workload(), {"only": {}}, repeats=1, verdicts=False, out=tmp_path / "study")
    limit = kit.memory_limit(workload(), seconds=3, out=tmp_path / "study")
    assert cli("report", tmp_path / "study", "--out", tmp_path / "a.md").returncode == 0
    assert limit.explanation.partition(".")[0] in (tmp_path / "a.md").read_text()
    with pytest.raises(kit.InputError, match="must end in .html or .md"):
        limit.report(tmp_path / "a.ipynb")


@pytest.mark.parametrize(
    ("content", "words"), [(None, "holds no study"), (b"\xff{", "is damaged"), (b"[]", "is damaged")]
)
def test_a_folder_without_a_whole_study_is_refused(tmp_path, content, words):
    if content:
        (tmp_path / "study-1.json").write_bytes(content)
    done = cli("report", tmp_path, "--out", tmp_path / "a.html")
    assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr

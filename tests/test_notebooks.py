"""Every notebook runs from a clean kernel, its text is borne out, and each exercise can be solved."""

import re

import nbformat
import pytest
from helpers import ROOT, investigate
from nbclient import NotebookClient
from test_gpu_standins import STANDINS, driver

pytestmark = pytest.mark.notebooks

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# What the text of each says, in terms of its own variables.
CLAIMS = {
    "investigate": [
        "run.verdict == 'bounded-cache'",
        "abs(run.readings.query('phase == \"replay\"')['live'].diff().sum()) < 1e5",
    ],
    "in_your_own_notebook": [
        "[each.holder for each in Out[2].findings[:1]] == ['answers'] and len(answers) > 1000",
        "Out[2] == 'leak' and 'in place' in Out[2].summary and Out[3].verdict == 'steady'",
        "(by_shape['allocated_in_step'] > by_shape['freed_in_step']).all()",
        "(by_sight.diff(axis=1)['freed_in_step'] < -1).to_dict() == {s: s == 'first sight' for s in by_sight.index}",
    ],
    "report": ["run.verdict == again.verdict.kind == 'leak' and 'Still there' in kit.compare([run, again]).summary"],
    "from_verdict_to_fix": [
        "'cache' in before.verdict.kind and after.verdict.forecast.levels_off",
        "after.info['request']['env'] == {'ONEDNN_PRIMITIVE_CACHE_CAPACITY': '0'}",
        "after.info['request']['settings']['CPU_RUNTIME_CACHE_CAPACITY'] == 0",
    ],
    "course_why_rss_misleads": [
        "(rss.iloc[-1] - rss.iloc[0]).max() < 1.2 * (rss.iloc[-1] - rss.iloc[0]).min()",
        "[r.verdict.kind for r in runs.values()] == ['leak', 'growing-cache', 'bounded-cache', 'allocator-retention']",
        "levels['live'][98] - levels['live'][100] > 20 and levels['rss'][199] > levels['rss'][98] - 1",
    ],
    "course_caches": [
        "live['arena'].diff().min() > -0.5 and live['arena'].max() > live['no arena'].max() + 5",
        "run.verdict == 'bounded-cache' and run.info['plan']['pool'] == 57",
        "(kept.groupby(run.steps['sight']).median() > 1024).sum() == 1",
        "[each.verdict.kind for each in loads.values()] == ['one-time', 'leak']",
        "left['kernels'].between(11, 13).all() and left['registry'].diff().min() > 11",
    ],
    "course_will_it_stop": [
        "run.verdict == 'bounded-cache' and run.verdict.horizon['shapes'] < 1800 and len(soak.steps) == 3500",
        "forecast.low < soak.steps['rss'].iloc[-1] < forecast.high",
        "soak.steps['rss'].diff()[-500:].sum() < soak.steps['rss'].diff()[1:501].sum() / 2",
        "leak.verdict.forecast.levels_off is False and 45_000 < leak.verdict.forecast.reaches_given_after < 55_000",
        "exercise.verdict.findings[0].holder == 'thumbnail'",
        "rare.verdict.forecast.levels_off and rare.verdict.forecast.peak > 190 * MiB",
    ],
    "course_leaks": [
        "before.verdict == 'leak' and before.verdict.findings[0].holder == 'settings.listeners'",
        "before.verdict.findings[0].owner == '__init__ (In[1]:11)'",
        "before.verdict.findings[0].objects[0]['type'] == 'bytes'",
        "after.verdict == 'steady' and 'Gone: leak' in change.summary",
    ],
    "course_lost_or_reachable": [
        "[run.verdict.kind for run in runs.values()] == ['growing-cache', 'leak']",
        "runs['drops_the_pointer'].verdict.findings[0].lost",
        "((rss.iloc[31] - rss.iloc[0]) > 1.5).all() and ((rss.iloc[95] - rss.iloc[31]) < 0.5).all()",
    ],
    "course_from_log_to_line": [
        "log.verdict == watched.verdict.kind == 'inconclusive' and 'TRACES' in watched.verdict.findings[0].holder",
        "served.verdict == 'leak' and served.verdict.findings[0].holder == 'TRACES'",
        "'do_POST (app.py:21)' in served.verdict.summary",
    ],
    "course_gpu": [
        "[run.verdict.kind for run in runs.values()] == ['leak', 'allocator-retention', 'allocator-retention']",
        "runs['kept'].steps['gpu'][:1500].nunique() == 1",
        "runs['spare'].steps['gpu_pinned'][63] < 0.1 * GiB and runs['spare'].steps['gpu_reserved'][63] > 2 * GiB",
        "runs['pinned'].steps.eval('gpu_reserved - gpu_live - gpu_pinned')[63] == 0",
    ],
    "course_quiz": ["len(_._runs) == 8"],
    "case_keypoints": [
        "all(('cache' in run.verdict.kind) == ('changing' in name) for name, run in runs.items())",
        "not any(run.verdict == 'leak' for run in [*runs.values(), *in_cpp.values()])",
        "changing.verdict.findings[0].holder",
        "compared.table['peak_rss_change']['both caches off'] < -0.1 < compared.table['peak_rss_change'][:4].min()",
        "abs(compared.table['peak_rss_change']['reused request']) < 0.05",
        "left['cache-off']['teardown'] < left['cache-on']['teardown'] / 10",
    ],
    "case_builder": [
        "(left.diff()[2:].mean() < left.iloc[1] / 10).all() and not any(r.verdict == 'leak' for r in runs.values())",
        "runs['openvino'].account['bytes'].idxmax() == 'file-backed'",
    ],
    "case_opencv": ["not compared.errors and 'each shape' in compared.table['peak_rss'].idxmax()"],
    "case_mnn": [
        "runs['mnn'].steps['runtime'][1] == runs['mnn'].steps['runtime'][101]",
        "abs(runs['mnn'].steps['live'][101] - runs['mnn'].steps['live'][1]) < 1e5",
        "not {run.verdict.kind for run in runs.values()} & {'leak', 'inconclusive'}",
    ],
    "case_batch_size": ["times['first sight']['openvino'] > times['return']['openvino']"],
}
# The verdict of each exercise as it is given, and once it is solved.
EXERCISES = {
    "course_why_rss_misleads": ("leak", "steady"),
    "course_caches": ("growing-cache", "bounded-cache"),
    "course_will_it_stop": ("growing-cache", "bounded-cache"),
    "course_leaks": ("leak", "steady"),
    "course_lost_or_reachable": ("leak", "steady"),
    "course_from_log_to_line": ("leak", "bounded-cache"),
}


def tagged(notebook, tag):
    return [cell.source for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def solution_of(notebook):
    [text] = tagged(notebook, "solution")
    return re.search(r"^```\w+\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[1]


def checks_of(notebook, name):
    """The code of more cells."""
    checks = [f"assert {claim}, {claim!r}" for claim in CLAIMS[name]]
    if name not in EXERCISES:
        return checks
    given, solved = (f"assert exercise.verdict == {kind!r}, exercise.verdict" for kind in EXERCISES[name])
    solution = solution_of(notebook)
    again = tagged(notebook, "exercise")[-1:] if solution.startswith("%%writefile") else []
    return [*checks, given, solution, *again, solved]


def execute(notebook, folder):
    (folder / "notebooks").mkdir()
    (folder / "data").symlink_to(ROOT / "data")
    NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": folder / "notebooks"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return [f"{output.ename}: {output.evalue}" for output in outputs if output.output_type == "error"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_bears_its_text_out(path, tmp_path):
    notebook = nbformat.read(path, 4)
    notebook.cells += map(nbformat.v4.new_code_cell, checks_of(notebook, path.stem.partition("_")[2]))
    assert not execute(notebook, tmp_path)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_committed_fit_to_read(path):
    text, cells = path.read_text(), nbformat.read(path, 4).cells
    assert all(cell.execution_count for cell in cells if cell.cell_type == "code"), "run `make notebooks`"
    assert "widget-view" not in text and '"output_type": "error"' not in text and len(text) < 400_000
    assert not re.search(r"[ \"'(]/(home|root|tmp|Users|work)/", text), "it shows a path of one machine"
    markdown = "".join(cell.source for cell in cells if cell.cell_type == "markdown")
    for link in re.findall(r"\]\((?!http)([^)]+)\)", markdown):
        assert (path.parent / link).exists(), link


def test_the_gpus_exercise_is_solved_on_a_stand_in(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "17_course_gpu.ipynb", 4)
    env = driver(tmp_path) | {"PYTHONPATH": str(STANDINS / "pool")}
    for cell, leaks in ((tagged(notebook, "exercise")[0], True), (solution_of(notebook), False)):
        (tmp_path / "on_the_gpu.py").write_text(cell.partition("\n")[2])
        verdict = investigate(tmp_path / "on_the_gpu.py", 4, {"repeats": 500}, env=env).verdict
        assert (verdict == "leak") == leaks and verdict != "inconclusive", verdict


def test_every_stored_recording_belongs_to_a_notebook():
    named = set(re.findall(r"data/recordings/(\w+)", "".join(path.read_text() for path in NOTEBOOKS)))
    assert named == {path.name for path in (ROOT / "data" / "recordings").iterdir()}

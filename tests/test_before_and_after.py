"""The quick gate, and two recordings on one page."""

import json
from dataclasses import replace

import pytest
from helpers import ROOT, KiB, Tags, cli, cli_json
from simulation import Program, simulate

import kit
from kit.extensions.studies.change import GONE, NEW, NOT_SHOWN, STILL_THERE

pytestmark = pytest.mark.integration

QUIZ = ROOT / "data" / "recordings" / "quiz"
CACHE = "state.setdefault(i, bytes({}))"


@pytest.mark.parametrize(
    ("step", "setup", "status"),
    [
        ("pass", "return []", 0),
        pytest.param("state.append(bytes(200))", "return []", 0, marks=pytest.mark.slow),
        ("state.append(bytes(2000))", "return []", 1),
        pytest.param(CACHE.format(200), "return {}", 0, marks=pytest.mark.slow),
        pytest.param(CACHE.format(2000), "return {}", 1, marks=pytest.mark.slow),
        ("state.append(bytes(2000))", "return collections.deque(maxlen=10**6)", 0),
        ("if i == 0: state.append(open(os.devnull))", "return []", 1),
        ("state.append(mmap.mmap(-1, 4096, mmap.MAP_PRIVATE))", "return []", 1),
        ("assert next(calls) < 300", "return []", 3),
    ],
)
def test_the_gate_holds_growth_to_its_limit(workload, step, setup, status):
    """Only the decision sets the slow ones apart, and test_experiment.py tests that with no clock."""
    got, answer = cli_json("run", workload(f"time.sleep(0.0005)\n{step}", setup=setup), "--max-growth", "1KiB")
    assert (got, answer["growth_against_limit"]) == (status, {0: "below", 1: "above", 3: "unknown"}[status]), answer


def test_the_gate_fails_with_the_summary_and_refuses_what_it_cannot_hold(workload):
    with pytest.raises(AssertionError, match=r"^Leak: 4.* KiB a call.*\nHeld by what setup"):
        kit.assert_no_leak(workload("state.append(bytes(4096))"), max_growth=KiB)
    with pytest.raises(kit.InputError, match="64 B or more"):
        kit.assert_no_leak(workload(), max_growth=0)


def fates(before, after):
    return [fate for _, fate in kit.compare([before, after]).findings]


def test_a_finding_has_gone_only_if_the_later_run_could_have_seen_it():
    leak, healthy, cache = (QUIZ / f"{name}.recording" for name in ("history", "kernels", "plans"))
    assert fates(leak, healthy) == [GONE, NEW] and fates(leak, leak) == [STILL_THERE]
    assert fates(cache, leak)[-1] == NEW
    cut = kit.load(healthy)
    cut.recording.end = None
    assert fates(leak, cut) == [NOT_SHOWN]


@pytest.mark.parametrize(
    ("behaviour", "too_short"),
    [
        ({"each_second": 3000}, {"step_seconds": 0.0002, "seconds": 2}),
        ({"step": lambda p, i: p.calls % 2000 or p.keep(80_000)}, {"seconds": 8}),
    ],
    ids=["by the clock", "by the step"],
)
def test_what_a_short_run_missed_has_not_gone(behaviour, too_short):
    before, unmended = simulate(Program(**behaviour), 0.001), simulate(Program(**behaviour), **too_short)
    assert unmended.verdict == "steady" and fates(before, unmended) == [NOT_SHOWN]
    assert fates(before, simulate(Program(), 0.002, seconds=150)) == [GONE]


def test_a_leak_has_not_gone_where_its_memory_was_not_looked_at(tmp_path):
    lost, healthy = simulate(Program(lambda p, i: p.lose(5000))), simulate(Program())
    (tmp_path / "log.csv").write_text("time (s),rss (MiB)\n" + "".join(f"{t},200\n" for t in range(40)))
    assert (fates(lost, kit.read_log(tmp_path / "log.csv")), fates(lost, healthy)) == ([NOT_SHOWN], [GONE])
    on_the_gpu = kit.load(ROOT / "data" / "recordings" / "gpu" / "kept.recording")
    assert on_the_gpu.verdict.findings[0].resource == "gpu" and fates(on_the_gpu, healthy)[0] == NOT_SHOWN


def test_two_recordings_from_the_command_line(tmp_path):
    pair = [QUIZ / "history.recording", QUIZ / "kernels.recording"]
    status, answer = cli_json("compare", *pair, "--plot", tmp_path / "both.png")
    assert (status, answer["before"]["verdict"], answer["findings"][0]["fate"]) == (0, "leak", GONE)
    assert answer["table"][0]["growth"] > answer["table"][1]["growth"] == 0 and (tmp_path / "both.png").exists()
    assert cli("compare", *pair[::-1]).returncode == 1 and cli("compare", pair[0]).returncode == 2
    assert cli("report", *pair, "--out", tmp_path / "a.html", "--out", tmp_path / "a.md").returncode == 0
    page = Tags((tmp_path / "a.html").read_text())
    assert "The peak went from" in page.text and "script" not in page.names
    assert "Gone: leak" in (tmp_path / "a.md").read_text()


def test_two_logs_are_drawn_against_time(tmp_path):
    for name, slope in (("before", 1), ("after", 0)):
        rows = [f"{60 * k},{500 + slope * k + k % 2 / 100}" for k in range(600)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["seconds,rss (MiB)", *rows]))
    change = kit.compare([kit.read_log(tmp_path / f"{name}.csv") for name in ("before", "after")])
    [axes] = change.plot().axes
    assert [round(line.get_ydata()[-1]) for line in axes.lines] == [599, 0] and "hours" in axes.get_xlabel()
    assert [fate for _, fate in change.findings] == [GONE] and json.dumps(change.to_dict())


def test_a_study_gives_a_workload_new_inputs(workload):
    variants = {"as it is": {}, "bounded": {"env": {"BOUND": "32"}}}
    path = workload("state.setdefault(i % int(os.getenv('BOUND', 10**9)), b'k' * 200_000)", setup="return {}")
    table = kit.compare(path, variants, repeats=1, verdicts=False).table
    assert table["peak_rss"]["as it is"] - table["peak_rss"]["bounded"] > 40e6


def keeps(size, name="simulated.py", **options):
    run = simulate(Program(lambda p, i: p.keep(size)), **options)
    run.recording.header = replace(run.recording.header, request=replace(run.recording.request, target=name))
    return run


@pytest.mark.parametrize(("left", "fate"), [(1000, STILL_THERE), (0, GONE)])
def test_a_leak_of_which_a_part_remains_is_still_there_under_any_name(left, fate):
    assert fates(keeps(8000), keeps(left, "mended.py")) == [fate]


@pytest.mark.parametrize(("schedule", "fate"), [("fixed", NOT_SHOWN), ("random", GONE)])
def test_a_leak_has_not_gone_if_only_the_traffic_changed(schedule, fate):
    assert fates(keeps(8000, pool=500, schedule="random"), keeps(0, pool=500, schedule=schedule)) == [fate]


def test_a_leak_has_not_gone_from_a_program_that_has_nothing_to_do_with_it():
    leak, unrelated = ROOT / "tests/known/leaks-codec.recording", ROOT / "tests/samples/released/opencv.recording"
    change = kit.compare([kit.load(leak), kit.load(unrelated)])
    assert change.findings[0][1] == NOT_SHOWN and "different inputs" in change.summary

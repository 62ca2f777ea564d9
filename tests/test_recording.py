"""The recording opens, whatever has happened to it, and never runs code."""

import contextlib
import gzip
import json
import pickle
from pathlib import Path

import pytest
from helpers import cli
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import kit
from kit import recording
from kit.views import terminal

SAMPLES = Path(__file__).parent / "samples"
SAMPLE = SAMPLES / "version-1.recording"


def entries():
    return [json.loads(line) for line in gzip.decompress(SAMPLE.read_bytes()).splitlines()]


def write(folder, lines):
    (folder / "edited").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder / "edited"


def use(run):
    return str(run.verdict), terminal.summary(run), json.dumps(terminal.as_json(run)), len(run.steps), len(run.readings)


def test_there_is_a_sample_of_every_format_version():
    assert all((SAMPLES / f"version-{n}.recording").exists() for n in range(1, recording.VERSION + 1))


def test_version_1_opens_whole():
    run = kit.load(SAMPLE)
    assert len(run.steps) == sum(len(e["columns"]["input"]) for e in entries() if e.get("type") == "steps")
    assert list(run.steps)[:7] == ["phase", "input", "seconds", "allocated", "freed", "live", "rss"]
    assert run.verdict == "leak" and run.verdict.findings[0].amount == approx(264, rel=0.02)
    assert run.verdict.findings[0].owner.startswith("step (") and run.info["end"]["how"] == "finished"


def test_a_cut_file_opens_up_to_its_last_whole_entry(tmp_path):
    content, counts = SAMPLE.read_bytes(), []
    for length in range(1000, len(content), len(content) // 25):
        (tmp_path / "cut").write_bytes(content[:length])
        run = kit.load(tmp_path / "cut")
        use(run)
        counts.append(len(run.steps))
        assert run.verdict.kind in ("inconclusive", "leak")
    assert counts == sorted(counts) and len(set(counts)) > 15


def test_entries_from_a_later_release_are_passed_over_and_a_later_format_is_refused(tmp_path):
    header, *rest = entries()
    assert kit.load(write(tmp_path, [header, {"type": "hologram"}, *rest])).verdict == kit.load(SAMPLE).verdict
    with pytest.raises(kit.InputError, match="Upgrade the kit"):
        kit.load(write(tmp_path, [{**header, "version": 99}, *rest]))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_opening_runs_nothing(tmp_path):
    sprung = tmp_path / "sprung"
    (tmp_path / "pickle").write_bytes(pickle.dumps(Trap(sprung)))
    assert cli("show", tmp_path / "pickle").returncode == 2
    (tmp_path / "trap.py").write_text(f"open({str(sprung)!r}, 'w')\ndef setup(): pass\ndef step(state, i): pass")
    header, *rest = entries()
    header["request"] = {"target": str(tmp_path / "trap.py"), "requirements": ["six"], "env": {"A": "b"}}
    path = write(tmp_path, [header, *rest])
    assert cli("show", path, "--plot", tmp_path / "p.png").returncode == 1
    assert cli("report", path, "--out", tmp_path / "r.md").returncode == 0

    asked = cli("repeat", path)
    assert asked.returncode == 2 and not sprung.exists()
    assert all(words in asked.stderr for words in ("executes the Python file", "It installs six", "It sets A", "--yes"))


@pytest.mark.parametrize(("answer", "runs"), [("y", True), ("", False)])
def test_repeating_asks_first_and_says_what_differs(workload, monkeypatch, answer, runs):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda: answer)
    earlier, mended = kit.load(SAMPLE), workload()
    with contextlib.nullcontext() if runs else pytest.raises(kit.InputError, match="Nothing was run"):
        differences = earlier.repeat(target=mended, seconds=5, owner=False).differences(earlier)
        assert differences.loc["Verdict"].tolist() == ["leak", "steady"]
        assert {"SHA-256 of the target", "leak (heap)"} <= set(differences.index)
    assert earlier.differences(earlier).empty


def test_a_control_run_that_judged_nothing_clears_nothing(workload, tmp_path):
    """Every output is new, in the main run and in a copy of it that poses as the control."""
    run = kit.investigate(workload("malloc(100_000)\nreturn bytes(n)"), seconds=2, max_memory="256MiB")
    header, *rest, end = [json.loads(line) for line in gzip.decompress(run.path.read_bytes()).splitlines()]
    assert run.verdict.kind == kit.load(write(tmp_path, [header, *rest, *rest, end])).verdict.kind == "inconclusive"


def test_repeating_puts_this_machines_folders_back(workload):
    place = str(Path.home() / "lib")
    path = workload(f"assert os.environ['PLACES'] == {place + ':' + place!r}")
    run = kit.investigate(path, env={"PLACES": f"{place}:{place}"}, schedule_only=True)
    assert kit.load(run.path).repeat(yes=True).info["end"]["how"] == "finished"


def test_a_file_that_unpacks_to_too_much_is_refused(tmp_path):
    (tmp_path / "bomb").write_bytes(gzip.compress(bytes(recording.LARGEST_ENTRY + (8 << 20)), 1))
    with pytest.raises(kit.InputError, match="too large"):
        kit.load(tmp_path / "bomb")


@given(st.binary(max_size=200) | st.binary(max_size=200).map(gzip.compress))
def test_any_bytes_are_refused_clearly(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "noise"
    path.write_bytes(content)
    with pytest.raises(kit.InputError, match="not a recording"):
        kit.load(path)


ODD = st.sampled_from([None, -1, 0, 1e300, "", "replay", [], [1], [[]], {}, {"a": None}, True, float("nan")])


@settings(max_examples=250)
@given(st.data())
def test_any_edit_is_opened_or_refused_clearly(tmp_path_factory, data):
    lines = entries()
    kinds = {line.get("type", "header") + str(line.get("after")): k for k, line in enumerate(lines)}
    place = lines[data.draw(st.sampled_from(sorted(kinds.values())) | st.integers(0, len(lines) - 1))]
    while True:
        key = data.draw(st.sampled_from(sorted(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], dict | list) and place[key] and data.draw(st.booleans())):
            break
        place = place[key]
    if data.draw(st.booleans()):
        del place[key]
    else:
        place[key] = data.draw(ODD)
    with contextlib.suppress(kit.InputError):
        assert all(use(kit.load(write(tmp_path_factory.getbasetemp(), lines)))[:3])

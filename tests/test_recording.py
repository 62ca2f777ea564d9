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
from kit.core.record import file, format
from kit.frontends.reports import terminal

SAMPLES = Path(__file__).parent / "samples"
SAMPLE = SAMPLES / "version-1.recording"


def entries(path=SAMPLE):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def write(folder, lines):
    (folder / "edited").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder / "edited"


def use(run):
    return (
        str(run.verdict),
        terminal.text_of(run, True),
        json.dumps(terminal.as_json(run)),
        len(run.steps),
        len(run.readings),
    )


def test_there_is_a_sample_of_every_format_version():
    assert all((SAMPLES / f"version-{n}.recording").exists() for n in range(1, format.VERSION + 1))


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


def with_later_keys(line):
    later = {"text": "a word", "list": [1, "a"], "nothing": None, "table": {"a": []}, "figure": 7}
    later = {f"later_{name}": value for name, value in later.items()}
    line = line | later
    for part in {"request", "plan", "machine"} & line.keys():
        line[part] |= later
    if "columns" in line:
        line["columns"] |= {name: [value] * len(line["columns"]["input"]) for name, value in later.items()}
    if line.get("type") == "reading":
        line["gpu"] = None
    return line


def test_keys_from_a_later_release_are_passed_over_wherever_they_are(tmp_path):
    later, sample = kit.load(write(tmp_path, map(with_later_keys, entries()))), kit.load(SAMPLE)
    assert later.verdict == sample.verdict and later.info == sample.info
    assert later.steps.equals(sample.steps) and later.readings.equals(sample.readings)


def test_a_phase_from_a_later_release_keeps_its_steps(tmp_path):
    lines = [line | {"phase": "soak", "ended": "bored"} if line.get("phase") == "warm" else line for line in entries()]
    run = kit.load(write(tmp_path, lines))
    assert run.verdict == kit.load(SAMPLE).verdict and "soak" in set(run.steps["phase"]) and run.plot().axes


def test_one_figure_that_is_missing_does_not_cost_the_verdict(tmp_path):
    lines = entries()
    [line for line in lines if line.get("after") == "lap" and line["phase"] == "replay"][5]["live"] = None
    assert kit.load(write(tmp_path, lines)).verdict.findings[0].amount == approx(264, rel=0.02)


@pytest.mark.parametrize(("role", "kind"), [("control", "leak"), ("sidecar", "steady")])
def test_only_the_control_is_taken_for_the_control(tmp_path, role, kind):
    header, *healthy, end = entries(SAMPLES / "released" / "steady.recording")
    leaking = [line | {"role": role} for line in entries()[1:-1]]
    assert kit.load(write(tmp_path, [header, *healthy, *leaking, end])).verdict == kind
    assert kit.load(write(tmp_path, [header, *leaking, *healthy, end])).verdict == kind


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.rstrip(b"\n"),
        lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    ],
    ids=["no last newline", "blank lines", "saved on Windows"],
)
def test_an_unpacked_recording_survives_an_editor(tmp_path, edit):
    (tmp_path / "unpacked").write_bytes(edit(gzip.decompress(SAMPLE.read_bytes())))
    assert kit.load(tmp_path / "unpacked").verdict == kit.load(SAMPLE).verdict


def test_real_damage_is_still_named(tmp_path):
    lines = entries()
    next(line for line in lines if "columns" in line)["columns"]["rss"] = []
    verdict = kit.load(write(tmp_path, lines)).verdict
    assert verdict == "inconclusive" and "is damaged" in verdict.notes[0]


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
    run = kit.investigate(workload("state.append(bytes(100_000))\nreturn bytes(n)"), seconds=2, max_memory="256MiB")
    header, *rest, end = [json.loads(line) for line in gzip.decompress(run.path.read_bytes()).splitlines()]
    control = [line | {"role": "control"} for line in rest]
    edited = kit.load(write(tmp_path, [header, *rest, *control, end]))
    assert edited.recording.control and run.verdict.kind == edited.verdict.kind == "inconclusive"


def test_repeating_puts_this_machines_folders_back(workload):
    place = str(Path.home() / "lib")
    path = workload(f"assert os.environ['LD_LIBRARY_PATH'] == {place + ':' + place!r}")
    run = kit.investigate(path, env={"LD_LIBRARY_PATH": f"{place}:{place}"}, schedule_only=True)
    assert kit.load(run.path).repeat(yes=True).info["end"]["how"] == "finished"


def test_a_file_that_unpacks_to_too_much_is_refused(tmp_path):
    (tmp_path / "bomb").write_bytes(gzip.compress(bytes(file.LARGEST_ENTRY + (8 << 20)), 1))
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

"""Recordings and bug reports hold names of code, and none of the user's data."""

import gzip
import shlex
import subprocess
import sys

import pytest
from helpers import cli, finding, investigate
from hypothesis import given
from hypothesis import strategies as st

import kit
from kit.observe import watch_request
from kit.record.header import Header, Machine, PlanFacts
from kit.record.privacy import Scrubber


def published(run, folder):
    reports = [run.report(folder / "issue.md", overwrite=True).read_text()]
    return "\n".join([gzip.decompress(run.path.read_bytes()).decode(), *reports])


FILED_UNDER_DATA = """\
import functools, types
class Store: pass
TOKEN, NUMBER = "tok" + "_private", 5550100 + 123
BY_KEY, BY_ATTRIBUTE, store = {TOKEN: [0], NUMBER: [0]}, types.SimpleNamespace(**{TOKEN: [0]}), Store()
setattr(store, TOKEN, [0])
store.events, globals()[TOKEN + "2"], BOUND = [0], [0], functools.partial(print, **{TOKEN: [0]})
def everything(state):
    yield from (*BY_KEY.values(), *vars(BY_ATTRIBUTE).values(), *vars(store).values(), *BOUND.keywords.values())
    yield from (globals()[TOKEN + "2"], *state.values())
"""


def test_no_key_is_recorded_wherever_it_stands(workload, tmp_path):
    path = workload("for each in everything(state): each.append(bytes(99))", "return {TOKEN: [0]}", FILED_UNDER_DATA)
    run = investigate(path, 4, {"loads": 0})
    names = {each.name for each in run.recording.main.containers["replay"].grown}
    assert names >= {"workload.BY_KEY[...]", "workload.store[...]", "workload.store.events", "workload[...]"}
    assert finding(run, "leak", per="step") and not any(
        word in published(run, tmp_path) for word in ("_private", "5550223")
    )


@pytest.mark.parametrize(
    ("fault", "recorded"),
    [
        ("raise KeyError(name)", "KeyError (workload.py, line 15)"),
        ("print(name, flush=True); os._exit(3)", "exited with status 3"),
        ("print(name, flush=True); os.abort()", "crashed (Aborted)"),
    ],
)
def test_what_failing_code_said_is_shown_and_not_kept(workload, tmp_path, fault, recorded):
    path = workload(f"name = 'Jane' + ' Private'\nif n == 9: {fault}")
    run = kit.investigate(path)
    assert "Jane Private" in str(run.verdict) and "Jane Private" in run.verdict._repr_html_()
    assert recorded in run.info["end"]["detail"] and "Jane Private" not in published(run, tmp_path)
    done = cli("run", path, "--json")
    assert "Jane Private" in done.stderr and "Jane Private" not in done.stdout


def test_only_variables_that_bear_on_memory_keep_their_values(workload, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCV_FFMPEG_CAPTURE_OPTIONS", "inherited-private")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    path = workload("assert os.environ['DB_PWD'] == 'given' + '-private'")
    run = kit.investigate(path, env={"DB_PWD": "given-private", "MALLOC_ARENA_MAX": "2"}, schedule_only=True)
    text = published(run, tmp_path)
    assert "-private" not in text and "MALLOC_ARENA_MAX=2" in text and "OMP_NUM_THREADS=3" in text

    script = run.report(tmp_path / "reproducer.py")
    assert "Set DB_PWD first" in subprocess.run([sys.executable, script, path], capture_output=True, text=True).stderr
    assert run.repeat(yes=True).info["end"]["how"] == "finished", "the run itself still knows it"
    assert "leaves out the value of DB_PWD" in cli("repeat", run.path, "--yes").stderr
    monkeypatch.setattr("kit.studies.repeat._somebody_can_answer", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda question: "given-private")
    assert kit.load(run.path).repeat(yes=True).info["end"]["how"] == "finished"
    monkeypatch.setenv("DB_PWD", "another")
    assert kit.load(run.path).repeat(yes=True).info["end"]["how"] == "raised", "its own environment comes first"


def test_a_bug_report_names_a_program_without_its_arguments(tmp_path):
    code = "import time\nkept = []\nfor _ in range(150): kept.append(b'x' * 99999), time.sleep(0.01)"
    run = kit.watch([sys.executable, "-c", code, "patient-0417.dcm"])
    text = run.report(tmp_path / "issue.md").read_text()
    assert "To settle it" in text and "python ARGUMENTS" in text and "patient" not in text and "time.sleep" not in text


def recorded(words):
    request = watch_request(words)
    return Scrubber(request).header(Header(None, None, request, PlanFacts(), Machine())).request.target


SECRET_PLACES = [
    "serve --api-key {} --port 80",
    "serve --db-password={}",
    "env DB_PWD={} serve",
    "env ANYTHING={} serve",
    "curl -s -u me:{} http://example.invalid",
    "curl --user=me:{} http://example.invalid",
    "curl -H 'Authorization: Bearer {}' http://example.invalid",
    "curl -H 'X-Api-Key: {}'",
    'curl -d \'{{"user": "me", "password": "{}"}}\'',
    "fetch 'https://example.invalid/model?sv=2024&sig={}'",
    "fetch 'https://example.invalid/model?code={}'",
    "fetch https://me:{}@example.invalid",
    "mysql -u me -p{}",
]


@given(st.sampled_from(SECRET_PLACES), st.from_regex(r"Z[A-Za-z0-9_.+%-]{1,30}Q", fullmatch=True), st.integers(0, 2))
def test_no_secret_in_a_command_is_recorded_however_deep_its_shell(place, secret, shells):
    words = shlex.split(place.format(secret))
    for _ in range(shells):
        words = ["sh", "-c", f"cd work && {shlex.join(words)} > log"]
    kept = recorded(words)
    assert secret not in kept and "(hidden)" in kept and place.split()[0] in kept


@pytest.mark.parametrize(
    "line",
    [
        "python -u app.py --max-tokens 7 --tokenizer bert --sort-key-order up",
        "env OMP_NUM_THREADS=2 ./decoder -p 8080 video.mp4",
        "sh -c 'curl -s http://example.invalid/a?page=6 | sort -u names'",
    ],
)
def test_a_command_with_no_secret_stays_whole(line):
    assert shlex.split(recorded(shlex.split(line))) == shlex.split(line)

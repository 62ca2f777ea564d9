"""Recordings and bug reports hold names of code, and none of the user's data."""

import gzip
import html
import json
import os
import random
import re
import shlex
import string
import subprocess
import sys

import pytest
from helpers import ROOT, cli, finding, investigate

import kit
from kit.core.record import format
from kit.core.record.header import Header, Machine, PlanFacts
from kit.core.request import Request
from kit.core.verdict.holders import name_of
from kit.extensions.programs.observe import watch_request
from kit.running.privacy.scrubber import Scrubber


def reports(run, folder):
    texts = [run.report(folder / name, overwrite=True).read_text() for name in ("issue.md", "report.html")]
    return re.sub(r"data:image/[^\"']*", "", "\n".join(texts))  # a picture in base64 holds any short word by chance


def published(run, folder):
    return gzip.decompress(run.path.read_bytes()).decode() + reports(run, folder)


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
    monkeypatch.setattr("kit.extensions.studies.gaps.somebody_can_answer", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda question: "given-private")
    assert kit.load(run.path).repeat(yes=True).info["end"]["how"] == "finished"
    monkeypatch.setenv("DB_PWD", "another")
    assert kit.load(run.path).repeat(yes=True).info["end"]["how"] == "raised", "its own environment comes first"


def test_a_bug_report_names_a_program_without_its_arguments(tmp_path):
    code = "import time\nkept = []\nfor _ in range(150): kept.append(b'x' * 99999), time.sleep(0.01)"
    run = kit.watch([sys.executable, "-c", code, "patient-0417.dcm"])
    text = run.report(tmp_path / "issue.md").read_text()
    assert "To settle it" in text and "python ARGUMENTS" in text and "patient" not in text and "time.sleep" not in text


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with an application, a package and a video, and servers on the PATH that are never run."""
    (tmp_path / "app.py").write_text("app = object()\ndef create(): ...\n")
    for name in ("uvicorn/__init__.py", "video.mp4", "bin/uvicorn", "bin/gunicorn", "bin/serve"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def header_for(request):
    return Header(None, None, request, PlanFacts(settings=request.settings), Machine())


def recorded(request):
    return Scrubber(request).header(header_for(request))


def random_tokens(dice):
    """As services make them, and as people do."""

    def of(letters, length):
        return "".join(dice.choices(letters, k=length))

    mixed = of(string.ascii_letters + string.digits + "-_", 20)
    plain = [of(string.ascii_lowercase, 9), of("0123456789abcdef", 32), of(string.ascii_uppercase + "234567", 12) + "="]
    pins = [of("123456789", 4), of("123456789", 6)]
    return [mixed, f"-{mixed}", f"--{mixed}", *plain, *pins, of(string.ascii_letters + "+/:@%$;&'\" ", 14)]


IN_A_COMMAND = [
    *("{}", "-p{}", "-p {}", "--accessKey {}", "--db={}", "--verbose -- {}", "-Dpassword={}", "/key:{}", "-m {}"),
    *("me:{}", "app:{}", "{}:app", "me:{}@tcp(db)/x", "video.mp4/{}", "NAME={}", "name={}", "-e NAME={}"),
    *("https://hooks.invalid/services/{}", "http://127.0.0.1:{{port}}/{}", "http://me:{}@localhost", "http://{}.invalid"),
    *("http://localhost/?sig={}", "-H 'Authorization: Bearer {}'", """-d '{{"pin": "{}"}}'""", "-c 'login({})'"),
]  # fmt: skip


def requests_with(token):
    for form in IN_A_COMMAND:
        words = ["serve", *(word.format(token) for word in shlex.split(form))]
        yield watch_request(words)
        yield watch_request(["env", f"NAME={token}", "timeout", "9", *words])
        yield watch_request(["sh", "-c", f"cd . && {shlex.join(words)}"])
        yield Request.of("app.py", program=words)
    yield Request.of("app.py", program="serve", url=f"http://127.0.0.1:8000/hook/{token}", ready=f"/health?key={token}")
    yield Request.of("app.py", pid=1, url=f"https://me:{token}@{token}.invalid")
    yield Request.of("app.py", requirements=[f"tool @ https://tools.invalid/{token}", f"git+ssh://{token}@h/r"])
    yield Request.of("app.py", env={"ANY": token}, settings={"ep.context.key": f"k{token}", "device": f"k{token}"})
    yield Request.of(f"https://huggingface.co/org/repo/resolve/main/model.onnx?token={token}")
    yield Request.of("app.py", mode="read", column=token)
    yield watch_request(["serve"], step_on=re.escape(f"session_0{token}0"))


@pytest.mark.parametrize("seed", range(2))
def test_a_token_is_in_no_recording_and_no_report_wherever_it_stands(project, monkeypatch, seed):
    monkeypatch.setattr("kit.frontends.reports.report._pictures", lambda run, names: "")  # which take a second to draw
    measured = gzip.decompress((ROOT / "tests" / "samples" / "version-1.recording").read_bytes()).partition(b"\n")[2]
    dice = random.Random(seed)
    for token in random_tokens(dice):
        requests = list(requests_with(token))
        headers = [recorded(request) for request in requests]
        for request, header in zip(requests, headers, strict=True):
            assert token not in str(header) and json.dumps(token)[1:-1] not in format.header_line(header).decode()
            assert token not in Scrubber(request).message(f"It failed on {request.url} {request.requirements}.")
        # An earlier release wrote the request as it was given.
        for header in [*dice.sample(headers, 3), *map(header_for, dice.sample(requests, 6))]:
            entries = measured if header.request.mode == "run" else b""
            (project / "run.recording").write_bytes(format.header_line(header) + entries)
            assert token not in html.unescape(reports(kit.load(project / "run.recording"), project))


@pytest.mark.parametrize(
    "line",
    [
        "uvicorn app:app --port {port} --workers 2",
        "python -m uvicorn app:create() --host 0.0.0.0 --port=8081 --log-level warning",
        "gunicorn -w 2 -b 127.0.0.1:{port} --max-requests 1000 app:app",
        "python -u app.py --accessKey video.mp4 --max-tokens 4096 -j2 http://localhost:8123/v1/models",
        "env OMP_NUM_THREADS=2 PORT={port} timeout 30s serve",
        "sh -c 'cd uvicorn && exec serve --port {port} < video.mp4'",
    ],
)
def test_a_harmless_command_stays_whole(project, line):
    assert recorded(Request.of("app.py", program=line)).request.program == line


def test_harmless_options_stay_whole(project):
    settings = {"device": "AUTO:GPU,CPU", "request": "new", "session.intra_op.allow_spinning": "0"}
    for request in (
        Request.of("app.py", program="serve", url="http://127.0.0.1:8123/api", ready="/healthz"),
        Request.of("hf://org/repo/model.onnx", requirements=["openvino==2024.3.0"], settings=settings),
        Request.of("app.py", mode="read", column="Private Bytes"),
        watch_request(["serve"], step_on=r"^frame \d+"),
    ):
        assert recorded(request).request == request


def test_what_is_harmless_stays_beside_what_is_hidden(project):
    kept = recorded(watch_request("env DB=x1 serve --key x2 --pin=4711 app:x3 app:app")).request.target
    assert shlex.split(kept) == shlex.split("env DB=(hidden) serve --key (hidden) --pin=(hidden) (hidden) app:app")


def test_a_program_that_quotes_its_arguments_as_it_fails_gets_them_into_no_file(tmp_path):
    run = kit.watch(["sh", "-c", 'echo "no such key: $0" >&2; exit 2', "tok_private"])
    assert "tok_private" in str(run.verdict) and "tok_private" not in published(run, tmp_path)


def test_repeat_is_given_what_the_recording_leaves_out(project, monkeypatch):
    (project / "note.sh").write_text('echo "$@" >> ran')
    run = kit.watch(["sh", "note.sh", "--key=first", "a b"])
    run.repeat(yes=True)
    refused = cli("repeat", run.path, "--yes")
    assert refused.returncode == 2 and "word 3" in refused.stderr and "--target" in refused.stderr
    with pytest.raises(kit.InputError, match="in place of"):
        kit.watch(run.recording.request.target)
    cli("repeat", run.path, "--yes", "--target", "sh note.sh flag")
    kit.load(run.path).repeat(yes=True, target="sh note.sh python")
    answers = iter(["it's", "asked"])
    monkeypatch.setattr("kit.extensions.studies.gaps.somebody_can_answer", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda question: next(answers))
    kit.load(run.path).repeat(yes=True)
    assert (project / "ran").read_text().splitlines() == [
        *["--key=first a b"] * 2,
        "flag",
        "python",
        "--key=it's asked",
    ]


def test_repeat_takes_a_servers_command_and_address_from_the_command_line(project):
    request = Request.of("app.py", program="serve --key k1", url="http://127.0.0.1:1/hook")
    (project / "run.recording").write_bytes(format.header_line(recorded(request)))
    assert "with --program" in cli("repeat", "run.recording", "--yes").stderr
    assert "with --url" in cli("repeat", "run.recording", "--yes", "--program", "serve").stderr
    given = cli("repeat", "run.recording", "--program", "serve 2", "--url", "http://localhost:1").stderr
    assert "--program 'serve 2' --url http://localhost:1" in given


def rows(form):
    return "".join(form.format(time=f"09:{k:02}:00", size=500_000_000 + 100_000 * k) + "\n" for k in range(40))


def prometheus_answer(*pods):
    values = [[1_700_000_000 + 60 * k, str(500_000_000 + k)] for k in range(40)]
    result = [{"metric": {"__name__": "process_resident_memory_bytes", "pod": pod}, "values": values} for pod in pods]
    return json.dumps({"data": {"resultType": "matrix", "result": result}, "warnings": [f"{pods[0]} is slow"]})


PERFMON = '"(PDH-CSV 4.0) (UTC)(0)","\\\\PAYROLL7\\Process(payroll7)\\Private Bytes"\n'
LOGS_WITH_A_HOST = [
    (PERFMON + rows('"03/03/2025 {time}.000","{size}"'), {}, "Private Bytes"),
    ('"Time","payroll7-5d9f"\n' + rows("2025-03-03 {time},{size} B"), {"unit": "MiB"}, "its series"),
    ("time,payroll7 rss (B)\n" + rows("{time},{size}"), {"unit": "KiB"}, "rss B"),
    ("time,host,rss (B)\n" + rows("{time},payroll7,{size}\n{time},web,{size}"), {"column": "payroll7"}, "rss (B)"),
    (prometheus_answer("payroll7", "web"), {"column": "payroll7"}, "process_resident_memory_bytes"),
]


@pytest.mark.parametrize(("content", "options", "measure"), LOGS_WITH_A_HOST, ids=range(len(LOGS_WITH_A_HOST)))
def test_a_log_is_recorded_by_what_it_measures_and_not_by_its_host(tmp_path, content, options, measure):
    (tmp_path / "log").write_text(content)
    run = kit.read_log(tmp_path / "log", **options)
    assert f"40 rows of {measure}." in run.recording.notes[0] and "payroll7" not in published(run, tmp_path).lower()


def test_a_report_leaves_out_the_host_that_an_earlier_release_recorded(tmp_path):
    (tmp_path / "log").write_text(LOGS_WITH_A_HOST[0][0])
    lines = gzip.decompress(kit.read_log(tmp_path / "log").path.read_bytes()).decode()
    (tmp_path / "old").write_text(lines.replace(',"screened":true', "").replace("Private Bytes", "PAYROLL7"))
    run = kit.load(tmp_path / "old")
    assert "PAYROLL7" in str(run.verdict.notes) and "PAYROLL7" not in reports(run, tmp_path)


NAMED_BY_DATA = """\
NAME = "tok" + "_private"
SCRIPT = {"__name__": NAME}
exec("LOG = []\\ndef note(seen=[]): seen.append(bytes(999)), LOG.append(bytes(999))", SCRIPT)
note = SCRIPT["note"]
del SCRIPT
"""


def holders_in(run):
    held = [taken.census.held for taken in run.recording.main.censuses if taken.census.held]
    return {name_of(holder) for each in held for holder in each.holders}


def test_the_value_under_a_key_called_name_is_not_taken_for_a_module(workload, tmp_path):
    path = workload("note(), state['kept'].append(bytes(3000))", "return {'__name__': NAME, 'kept': []}", NAMED_BY_DATA)
    run = investigate(path, 4, {"loads": 0}, holders_in)
    by_the_worker = {each.name for each in run.recording.main.containers["replay"].grown}
    assert {"state[...]", "<globals>.note (a default argument)"} <= by_the_worker
    assert {"state[...]", "LOG"} <= holders_in(run) and "_private" not in published(run, tmp_path)

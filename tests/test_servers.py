"""Servers, which a client drives through the experiment."""

import contextlib
import email
import gzip
import ipaddress
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from helpers import MINILM, ROOT, MiB, cli, cli_json, command, finding, investigate, wait_for, with_a_verdict
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import kit
from kit.core.record.gauges import LIVE, PROCESSES
from kit.extensions.programs.guest import COMMANDS
from kit.extensions.programs.helpers import GUEST, copy_the_kit
from kit.extensions.programs.ports import Destination, Holder, holder_of
from kit.extensions.programs.requests import read_requests
from kit.running.inputs.files import locate

pytestmark = pytest.mark.integration

PROGRAMS = ROOT / "tests" / "programs"


def echo(code="pass", port="{port}"):
    return [sys.executable, str(PROGRAMS / "echo.py"), port, code]


@pytest.fixture
def requests(tmp_path):
    rows = [{"path": "/embed", "json": {"text": f"w{k:05}"}} for k in range(3000)]
    (tmp_path / "requests.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "requests.jsonl"


@pytest.mark.slow
@pytest.mark.parametrize(("keep", "kind"), [("all", "leak"), ("texts", "growing-cache"), ("", "healthy")])
def test_fastapi_with_minilm_and_two_workers(requests, keep, kind):
    uvicorn = [sys.executable, "-m", "uvicorn", "--app-dir", PROGRAMS, "embedder:app", "--port", "{port}"]
    env = {"MODEL": locate(MINILM), "KEEP": keep}
    needs = {"loads": 1, "repeats": 200, "inputs": 0 if kind == "leak" else 48}
    run = investigate(requests, 16, needs, program=[*uvicorn, "--workers", "2"], env=env, owner=kind == "leak")
    if kind == "healthy":  # on a slow machine the connection times out, and the other worker makes its first call too
        assert all(f.kind == "bounded-cache" and f.amount < 2 * MiB for f in run.verdict.findings), run.verdict
    else:
        assert run.verdict == kind, run.verdict
    assert run.readings["processes"].min() >= 3 and run.steps["live"].min() > 2 * 80 * MiB
    if kind == "leak":
        leak = finding(run, "leak", holder="embedder.KEPT", lost=False)
        assert leak.stacks[0]["python"] == "embed (embedder.py:23)" and leak.amount == approx(1800, rel=0.15)
        assert re.match("embed|PyArray_ToString|array_tobytes", leak.owner), "by how numpy was built"


CLIENT = """\
import http.client
connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["LEAK_OR_CACHE_PORT"]))"""
CALL = "connection.request('POST', '/', b'%d' % i)\nconnection.getresponse().read()\nmalloc(5000)"


@pytest.mark.parametrize(("code", "found"), [("libc.malloc(200)", [("leak", True, 200)]), ("pass", [])])
def test_the_server_is_measured_and_its_leaking_client_is_not(workload, code, found):
    run = investigate(workload(CALL, top=CLIENT), 5, {"loads": 1, "repeats": 200}, program=echo(code))
    assert [(f.kind, f.lost, f.amount) for f in run.verdict.findings] == [
        (kind, lost, approx(amount, rel=0.1)) for kind, lost, amount in found
    ]
    assert "unmeasured" not in str(run.verdict) and "trimmed_rss" in run.readings and run.plot().axes


@contextlib.contextmanager
def serving(code):
    with subprocess.Popen(echo(code, "0"), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield server, f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("code", "census", "kind"),
    [("libc.malloc(40)", True, "leak"), ("kept.append(b'x' * 20_000 + body)", False, "leak"), ("pass", True, "steady")],
)
def test_a_server_that_is_running_already(requests, code, census, kind):
    with serving(code) as (server, url):
        run = investigate(requests, 5, {"loads": 1, "repeats": 200}, pid=server.pid, url=url, census=census)
        assert server.poll() is None
    assert run.verdict == kind, run.verdict
    assert bool(run.recording.main.censuses) == census


def test_a_failed_request_is_no_step_and_its_contents_stay_out_of_the_recording(tmp_path):
    row = {"path": "/a?token=in-the-path", "headers": {"Authorization": "in-a-header"}}
    (tmp_path / "r.jsonl").write_text("\n".join(json.dumps({**row, "body": f"in-a-body {k}"}) for k in range(9)))
    program = echo("assert headers['authorization']; status = 500 if body.endswith(b'3') else 200")
    run = kit.investigate(tmp_path / "r.jsonl", program=program)
    assert (run.verdict, len(run.steps)) == ("inconclusive", 3) and "status 500" in run.info["end"]["detail"]
    assert b"in-" not in gzip.decompress(run.path.read_bytes())


def test_a_server_that_dies_or_never_starts(requests):
    run = kit.investigate(requests, program=echo("if b'w00005' in body: libc.abort()"))
    assert len(run.steps) == 5 and "ended by a signal (Aborted)" in run.info["end"]["detail"]
    with pytest.raises(kit.InputError, match=r"exited with status 1 as it started(.|\n)*SyntaxError"):
        kit.investigate(requests, program=echo("not python"[::-1]))
    with pytest.raises(kit.InputError, match=r"status 404(.|\n)*POST /embed"):
        kit.investigate(requests, program=echo("status = 404"))


def test_the_studies(requests):
    program = echo("kept[:] = kept or [b'x' * (int(__import__('os').getenv('HOLD', 20)) << 20)]")
    variants = {"small": {}, "large": {"env": {"HOLD": 60}}}
    table = kit.compare(requests, variants, program=program, repeats=1, verdicts=False).table
    assert table["peak_rss"]["large"] - table["peak_rss"]["small"] == approx(40 * MiB, rel=0.05)
    limit = with_a_verdict(lambda seconds: kit.memory_limit(requests, program=program, seconds=seconds), 5, loads=1)
    assert limit.peak == approx(table["peak_rss"]["small"], rel=0.2)
    with pytest.raises(kit.InputError, match="cannot change a server's packages"):
        kit.bisect(requests, "numpy", "1", "2", program=program)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Name the server"),
        (["--program", "sleep 1"], "Say where the requests go"),
        (["--program", "sleep 1", "--url", "localhost:80"], "must look like"),
        (["--program", "sleep '1 {port}"], "not closed"),
    ],
)
def test_a_slip_is_refused_before_anything_starts(requests, flags, words):
    done = cli("run", requests, *flags)
    assert done.returncode == 2 and words in done.stderr


VALUES = st.recursive(
    st.none() | st.integers() | st.text(), lambda inner: st.dictionaries(st.text(), inner), max_leaves=4
)
ROWS = st.fixed_dictionaries(
    {"path": st.text().map("/{}".format)},
    optional=dict.fromkeys(["method", "headers", "json", "body", "file", "form", "files", "status", "other"], VALUES),
)


@settings(max_examples=60)
@given(ROWS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_row_is_a_sound_request_or_a_clear_error(tmp_path, row, encoding):
    (tmp_path / "r.jsonl").write_text(f"{json.dumps(row)}\r\n\r\n", encoding)
    try:
        (request,) = read_requests(tmp_path / "r.jsonl")
    except kit.InputError as error:
        assert str(error).startswith("Line 1 of r.jsonl: ")
    else:
        assert all("\n" not in text for text in (request.method, request.path, *request.headers.values()))
        assert "json" not in row or json.loads(request.body) == row["json"]


def test_a_cache_that_only_a_few_new_inputs_showed_is_not_steady():
    """Recorded from the service that keeps each text, on a machine so busy that only 15 new ones were tried."""
    assert kit.load(ROOT / "tests" / "recordings" / "short-cache.recording").verdict == "growing-cache"


@pytest.mark.parametrize(("processes", "kind"), [(1, "leak"), (3, "inconclusive")])
def test_a_cache_that_is_still_reaching_other_workers_is_no_leak(processes, kind):
    """Each repeat adds a twentieth of what a new input does, as when one request in twenty goes to another worker."""
    recording = kit.load(ROOT / "tests" / "recordings" / "short-cache.recording").recording
    recording.main.readings[:] = [r for r in recording.main.readings if r.phase != "recheck"]
    recording.main.censuses.pop()
    for reading in recording.main.readings:
        reading.figures[LIVE] = 1e8 + 2000 * reading.step + 38_000 * reading.inputs
        reading.figures[PROCESSES] = processes
    assert kit.Run(recording, None).verdict == kind


def test_a_worker_that_dies_or_is_replaced_is_a_finding(requests):
    for ending, words in (
        ("os._exit(137)", "server died: it exited with status 137"),
        ("os.kill(os.getpid(), 15)", "was replaced"),
    ):
        code = f"import os; kept.append(body); len(kept) == 150 and {ending}"
        status, answer = cli_json("run", requests, "--program", shlex.join([*echo(code), "supervised"]))
        assert status == 3 and words in answer["findings"][0]["evidence"] and answer["horizon"]["steps"] >= 149


def test_a_request_that_was_dropped_is_not_sent_again(requests, tmp_path):
    code = f"if b'w00005' in body: print(file=open('{tmp_path}/seen', 'a'), flush=True); 1 / 0"
    run = kit.investigate(requests, program=echo(code))
    assert "gave no answer" in run.info["end"]["detail"] and (tmp_path / "seen").read_text() == "\n"
    assert "ZeroDivisionError" in run.verdict.said


def test_a_server_that_closes_its_connections_unannounced_gets_each_request_once(requests, tmp_path):
    code = f"handler.close_connection = True; open('{tmp_path}/seen', 'a').write('.')"
    run = kit.investigate(requests, program=echo(code), steps=200, schedule_only=True)
    assert len(run.steps) == len((tmp_path / "seen").read_text()) == 200


@pytest.mark.parametrize(
    ("answer", "fails"),
    [
        (b'data: {"error": {"message": "no engine"}}\n\ndata: [DONE]\n\n', True),
        (b'data: {"text": "a"}\n\nevent: error\ndata: overloaded\n\n', True),
        (b'data: {"text": "an error", "error": null}\n\ndata: [DONE]\n\n', False),
    ],
)
def test_an_error_in_a_stream_is_a_failed_request(requests, answer, fails):
    program = echo(f"kind, answer = 'text/event-stream', {answer!r} * (b'w00003' in body)")
    run = kit.investigate(requests, program=program, schedule_only=True)
    assert ("stream held an error" in run.info["end"]["detail"], len(run.steps)) == (fails, 3 if fails else 256)


def test_a_server_gets_its_helper_only_once_it_is_ready_and_its_forks_get_none(requests, tmp_path):
    count = "len(os.listdir('/proc/self/task'))"
    code = (
        f"import os\nif not os.fork(): [bytes(999) for _ in range(99)]; os._exit({count})\nassert os.wait()[1] == 256"
    )
    program = [sys.executable, "-c", f"import os, sys; assert {count} == 1; os.execv(sys.executable, {echo(code)})"]
    if os.getuid() == 0:
        program = ["setpriv", "--regid", "65534", "--clear-groups", *program]
    run = kit.investigate(requests, program=program, schedule_only=True)
    assert run.info["end"]["how"] == "finished" and "malloc" in run.readings, run.verdict


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_stays_in_the_temporary_folder(requests, tmp_path, sent):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    program = echo(f"import subprocess; subprocess.run(['touch', '{tmp_path}/served'])")
    words = command("run", requests, "--program", shlex.join(program))
    with subprocess.Popen(words, env=os.environ | {"TMPDIR": str(temporary)}) as started:
        wait_for((tmp_path / "served").exists)
        assert list(temporary.rglob("requests"))
        started.send_signal(sent)
    wait_for(lambda: not list(temporary.iterdir()))


LOADS = "import time\nif not kept: kept.append(time.time())\nstatus = 503 if time.time() < kept[0] + 1 else 200"


def test_a_server_that_answers_503_as_it_loads_is_waited_for(requests):
    run = kit.investigate(requests, program=echo(LOADS), schedule_only=True)
    assert run.info["end"]["how"] == "finished" and len(run.steps) == 256
    later = kit.investigate(requests, program=echo("kept.append(0); status = 200 + 303 * (len(kept) > 99)"), seconds=20)
    assert later.verdict == "inconclusive" and "status 503" in str(later.verdict)


def test_ready_waits_for_its_path_and_refuses_one_that_is_not_there(requests, tmp_path):
    files = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", tmp_path, "{port}"]
    (tmp_path / "get.jsonl").write_text('{"path": "/get.jsonl"}')
    assert (
        len(kit.investigate(tmp_path / "get.jsonl", program=files, ready="/", schedule_only=True, steps=5).steps) == 5
    )
    with pytest.raises(kit.InputError, match="status 404 at the path"):
        kit.investigate(tmp_path / "get.jsonl", program=files, ready="/health")


@pytest.mark.parametrize(("keep", "kind"), [("kept.append(bytes(2000))", "leak"), ("pass", "steady")])
def test_a_request_may_expect_an_error(tmp_path, keep, kind):
    rows = [{"path": "/", "body": str(k), "status": 422} for k in range(1000, 1500)]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    needs = {"loads": 0, "repeats": 600}
    assert investigate(tmp_path / "r.jsonl", 3, needs, program=echo(f"status = 422; {keep}")).verdict == kind
    with pytest.raises(kit.InputError, match="status 200, and not 422"):
        kit.investigate(tmp_path / "r.jsonl", program=echo())


def test_a_form_and_its_files_arrive(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n")
    (tmp_path / "r.jsonl").write_text(json.dumps({"path": "/", "form": {"k": 3, "t": "é"}, "files": {"up": "a.png"}}))
    [request] = read_requests(tmp_path / "r.jsonl")
    form = email.message_from_bytes(f"content-type: {request.headers['content-type']}\r\n\r\n".encode() + request.body)
    parts = [(part.get_filename(), part.get_payload(decode=True)) for part in form.get_payload()]
    assert request.method == "POST" and parts == [(None, b"3"), (None, "é".encode()), ("a.png", b"\x89PNG\r\n")]


def test_a_redirect_names_its_target(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "r.jsonl").write_text('{"path": "/folder"}')
    files = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", tmp_path, "{port}"]
    with pytest.raises(kit.InputError, match="a redirect to /folder/"):
        kit.investigate(tmp_path / "r.jsonl", program=files)


def test_each_process_has_its_figures(requests):
    run = investigate(
        requests, 2, {"loads": 0, "repeats": 300}, program=[*echo("kept.append(bytes(9000))"), "supervised"]
    )
    lives = re.findall(r"Process \d: RSS .*, live (.*) to (.*)\.", run.verdict.details)
    assert [before == after for before, after in lives] == [True, False], run.verdict.details


IDLE = [sys.executable, "-c", "import time; time.sleep(99)"]


def test_a_launcher_is_refused(requests, tmp_path):
    engine = "import os, sys; os.execv(sys.argv[2], [*sys.argv[2:4], open(sys.argv[1]).read(), 'pass'])"
    os.mkfifo(fifo := tmp_path / "port")
    with subprocess.Popen([sys.executable, "-c", engine, fifo, *echo()], stdout=subprocess.DEVNULL) as server:
        try:
            with pytest.raises(kit.InputError, match=r"Port \d+ is served by a process that is not among"):
                kit.investigate(requests, program=["sh", "-c", f"printf {{port}} > {fifo}; exec sleep 99"])
        finally:
            server.kill()


def test_the_id_of_another_process_is_refused(requests):
    with serving("pass") as (_, url), serving("pass") as (other, _), subprocess.Popen(IDLE) as idle:
        try:
            with pytest.raises(kit.InputError, match="not among the measured"):
                kit.investigate(requests, pid=idle.pid, url=url)
            with pytest.raises(kit.InputError, match="made them no busier"):
                kit.investigate(requests, pid=other.pid, url=url)
        finally:
            idle.kill()


def test_a_server_behind_a_proxy_is_measured(requests):
    relay = "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('%s', body).close()"
    with serving("pass") as (server, own), serving(relay % own) as (_, url):
        assert len(kit.investigate(requests, pid=server.pid, url=url, schedule_only=True, steps=100).steps) >= 100


@pytest.mark.parametrize(
    ("bound", "asked", "is_here", "holder"),
    [
        ("127.0.0.1", "127.0.0.1", True, Holder.MEASURED),
        ("127.0.0.1", "127.0.0.2", True, Holder.MAYBE_A_PROXY),
        ("0.0.0.0", "127.0.0.2", True, Holder.MEASURED),
        ("0.0.0.0", "::1", True, Holder.MAYBE_A_PROXY),
        ("::", "127.0.0.1", True, Holder.MEASURED),
        ("0.0.0.0", "192.0.2.1", False, Holder.MAYBE_A_PROXY),
    ],
)
def test_which_listener_gets_a_connection(monkeypatch, bound, asked, is_here, holder):
    listener = SimpleNamespace(laddr=(bound, 80), status=psutil.CONN_LISTEN, pid=os.getpid())
    process = SimpleNamespace(pid=os.getpid(), net_connections=lambda kind: [listener], parent=lambda: None)
    everyones = [listener]
    monkeypatch.setattr(psutil, "net_connections", lambda kind: everyones)
    destination = Destination(ipaddress.ip_address(asked), 80, is_here)
    assert holder_of(destination, [process]) == holder
    everyones.append(SimpleNamespace(laddr=(asked, 80), status=psutil.CONN_LISTEN, pid=None))
    assert holder_of(destination, [process]) != Holder.MEASURED


def test_the_code_for_a_servers_inside_runs_on_a_bare_python_and_imports_little(tmp_path):
    """The server's helper thread swallows any error, and one that came at each reading would look like growth."""
    copy_the_kit(tmp_path)
    code = "mailbox = memoryview(bytearray(1 << 20))\n"
    code += "".join(GUEST.format(folder=str(tmp_path), command=command) for command in COMMANDS)
    code += "print(sum(name.startswith('_leak_or_cache') for name in sys.modules))"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and int(done.stdout) < 20, done

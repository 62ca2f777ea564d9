"""Whatever goes wrong, the recording opens and says how it ended, and no process is left."""

import gzip
import os
import resource
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    CPU_BACKENDS,
    MiB,
    cli,
    cli_json,
    cli_run,
    command,
    compile_c,
    dense,
    finding,
    investigate,
    is_gone,
    wait_for,
)

import kit

pytestmark = pytest.mark.integration

# The worker starts a child, and writes down both ids.
FAMILY = """\
child = subprocess.Popen(["sleep", "600"])
with open(__file__ + ".tmp", "w") as file: print(os.getpid(), child.pid, file=file)
os.rename(__file__ + ".tmp", __file__ + ".pids")
"""


def pids(path):
    listing = Path(f"{path}.pids")
    wait_for(listing.exists)
    return [int(pid) for pid in listing.read_text().split()]


def assert_no_process_is_left(path):
    wait_for(lambda: all(map(is_gone, pids(path))), 10)


@pytest.mark.parametrize(
    ("fault", "how", "words"),
    [
        ("os.kill(os.getpid(), 9)", "killed", "killed from outside"),
        ("ctypes.string_at(0)", "crashed", "Segmentation fault"),
        ("time.sleep(600)", "hung", "had not returned"),
        (
            "raise KeyError('no such plan')",
            "raised",
            "call 500 (input 19), in the replay phase: KeyError (workload.py, line",
        ),
        ("sys.exit(0)", "raised", "SystemExit"),
        ("os._exit(1)", "exited", "status 1"),
        (
            "[(state.append(b'x' * (8 << 20)), time.sleep(0.005)) for _ in range(400)]",
            "memory",
            "past the cap of 256 MiB",
        ),
    ],
)
def test_a_fault_on_step_500(workload, tmp_path, fault, how, words):
    path = workload(f"if n == 500: {fault}", top=FAMILY)
    seconds = 8 if how == "hung" else 60  # a call is given up only once the time is over
    status, answer = cli_json("run", path, "--seconds", seconds, "--max-memory", "256M", "--out", tmp_path / "r")
    run = kit.load(tmp_path / "r")
    assert (status, answer["verdict"], run.info["end"]["how"], len(run.steps)) == (3, "inconclusive", how, 499)
    assert words in run.info["end"]["detail"]
    assert run.plot().axes
    assert_no_process_is_left(path)


def test_a_run_that_broke_while_a_buffer_filled_is_no_leak(workload):
    run = kit.investigate(workload("state.append(bytes(1000))\nassert n < 3000"))
    assert run.verdict == "inconclusive" and "had been adding" in str(run.verdict)


def test_the_limits_end_phases_and_the_evidence_is_judged(workload):
    path = workload("state.append(b'x' * 100_000)", top=FAMILY)
    run = kit.investigate(path, max_memory="128MiB")
    assert run.verdict == "leak" and "memory cap of 128 MiB" in run.info["end"]["detail"]
    assert run.readings["peak"].max() <= 128 * MiB
    assert_no_process_is_left(path)
    assert "time budget of 2 s" in kit.investigate(workload("time.sleep(0.01)"), seconds=2).info["end"]["detail"]


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_parent_that_is_ended_takes_the_worker_with_it(workload, tmp_path, sign):
    path, out = workload("time.sleep(600 if n > 100 else 0.001)", top=FAMILY), tmp_path / "r"

    def hear_ctrl_c():  # a shell starts a background job with SIGINT ignored, and its children inherit that
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command("run", path, "--out", out), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, preexec_fn=hear_ctrl_c
    ) as parent:
        pids(path)
        wait_for(lambda: len(kit.load(out).steps) == 100)
        parent.send_signal(sign)
        printed = parent.communicate()[0].decode()
    assert_no_process_is_left(path)
    run = kit.load(out)
    assert run.verdict == "inconclusive" and len(run.steps) == 100 and "Traceback" not in printed
    if sign == signal.SIGINT:
        assert (parent.returncode, run.info["end"]["how"]) == (3, "interrupted")


def test_a_restarted_kernel_takes_the_worker_with_it(workload, tmp_path):
    from jupyter_client.manager import start_new_kernel

    path, out = workload("time.sleep(0.01)", top=FAMILY), tmp_path / "r"
    manager, client = start_new_kernel()
    try:
        # A restart interrupts the kernel just before it kills it. This test is of the kill.
        deaf = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
        client.execute(f"{deaf}; import kit; kit.investigate({str(path)!r}, out={str(out)!r}, seconds=600)")
        pids(path)
        wait_for(lambda: len(kit.load(out).steps))
        manager.restart_kernel(now=True)
        assert_no_process_is_left(path)
        assert "no end" in str(kit.load(out).verdict)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_stop_keeps_what_was_measured(workload):
    stop = threading.Event()
    run = kit.investigate(workload("time.sleep(0.01)"), stop=stop, progress=lambda now: now.steps > 40 and stop.set())
    assert run.info["end"]["how"] == "stopped" and len(run.steps) > 40


def test_stopping_the_owner_run_leaves_the_verdict(workload):
    stop, path = threading.Event(), workload("state.setdefault(i % 40, bytes(99_000))", setup="return {}")
    run = investigate(
        path, 6, {"loads": 0}, owner=True, stop=stop, progress=lambda now: "owner" in now.phase and stop.set()
    )
    assert (run.info["end"]["how"], run.verdict.kind) == ("stopped", "bounded-cache")


def test_forked_children_are_not_charged_for_shared_pages(workload):
    """Together the five have some 300 MiB resident, which is more than twice the cap."""
    top = "weights = b'w' * (40 << 20)\nfor _ in range(4): os.fork() or time.sleep(600)"
    run = investigate(workload(top=top), 6, {"repeats": 100}, max_memory="128MiB")
    assert run.verdict == "steady" and "memory cap" not in run.info["end"]["detail"]


def test_the_model_itself_is_never_overwritten(tmp_path):
    model = dense(tmp_path / "m.onnx", 4, 1)
    before = model.read_bytes()
    assert cli("run", model, "--backend", "mnn", "--out", model, "--force").returncode == 2
    assert model.read_bytes() == before


def test_a_full_disk(workload, tmp_path):
    """A limit on file size fails a write just as a full disk does."""
    path = workload(top=FAMILY)
    kit.investigate(path, steps=1, schedule_only=True)  # builds the ledger
    os.unlink(f"{path}.pids")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (90_000, 90_000))

    done = cli("run", path, "--out", tmp_path / "r", preexec_fn=small_disk, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 3 and "Free some space" in " ".join(done.stdout.split())
    assert len(kit.load(tmp_path / "r").steps) > 100
    assert_no_process_is_left(path)


def test_nothing_is_overwritten_unasked(workload, tmp_path):
    path, precious = workload(), tmp_path / "precious.png"
    precious.write_text("mine")
    for option in ("--out", "--plot"):
        done = cli("run", path, option, precious)
        assert done.returncode == 2 and "--force" in done.stderr and precious.read_text() == "mine"
    assert cli("run", path, "--out", path, "--force").returncode == 2 and "def step" in path.read_text()
    cli("run", path, "--out", precious, "--force", "--schedule-only")
    assert len(kit.load(precious).steps) == 256


def test_a_refused_run_does_not_cost_the_recording_that_it_would_replace(workload, tmp_path):
    out = tmp_path / "r"
    kit.investigate(workload(), schedule_only=True, out=out)
    assert cli("run", workload(top="import no_such_module"), "--out", out, "--force").returncode == 2
    assert len(kit.load(out).steps) == 256


@pytest.mark.parametrize(("while_in", "is_kept"), [("import", True), ("replay", False)])
def test_a_run_that_is_called_off_replaces_a_recording_only_if_it_measured_something(
    workload, tmp_path, while_in, is_kept
):
    out, stop = tmp_path / "r", threading.Event()
    before = kit.investigate(workload(), schedule_only=True, out=out).path.read_bytes()
    path = workload("time.sleep(0.01)", setup="time.sleep(600)" if is_kept else "pass")
    run = kit.investigate(
        path, out=out, overwrite=True, stop=stop, progress=lambda now: now.phase == while_in and stop.set()
    )
    assert (out.read_bytes() == before) == (run.path != out) == ("was kept" in str(run.verdict.notes)) == is_kept
    assert kit.load(run.path).info["end"]["how"] == "stopped" and not list(tmp_path.glob(".*"))


def test_two_runs_at_once_on_an_empty_cache(workload, tmp_path):
    env = {"LEAK_OR_CACHE_HOME": str(tmp_path / "empty")}
    paths = [workload("malloc(264)", name="leaking.py"), workload("free(malloc(264))", name="healthy.py")]
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda path: cli_run(path, 8, env=env)[1], paths))
    assert [(a["verdict"], a["heap_sampler"]) for a in answers] == [("leak", "ledger"), ("steady", "ledger")]


@pytest.mark.parametrize(
    "step",
    [
        "print('x' * 2000); os.write(2, b'{}\\n')",
        "assert sys.stdin.read() == ''",
        "if n % 200 == 0:\n    pid = os.fork()\n    if pid: os.waitpid(pid, 0)\n    else: malloc(1 << 20)",
        "os.chdir('/')",
    ],
    ids=["prints a lot", "reads standard input", "forks", "changes folder"],
)
def test_unruly_workloads_get_their_verdict(workload, step):
    status, answer = cli_run(workload(step), 4)
    assert (status, answer["verdict"]) == (0, "steady")


def test_running_out_of_descriptors(workload):
    top = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    run = investigate(workload("[os.dup(0) for _ in range(5)]", top=top), 5, {"loads": 0})
    assert finding(run, "leak", resource="descriptors", per="step").amount == 5


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def setup(: pass", "SyntaxError"),
        ("def setup(): pass", "must define a function step(state, i)"),
        ("def setup(): pass\ndef step(state): pass", "must define a function step(state, i)"),
        ("import no_such_module", "--with"),
    ],
)
def test_a_wrong_workload_file(tmp_path, source, words):
    (tmp_path / "w.py").write_text(source)
    done = cli("run", tmp_path / "w.py", "--out", tmp_path / "r")
    assert done.returncode == 2 and words in done.stderr
    assert not (tmp_path / "r").exists(), "the name stays free for the next try"


def test_a_workloads_folder_is_importable_and_the_kits_is_not(workload, tmp_path):
    (tmp_path / "samplers.py").write_text("MINE = True")
    run = kit.investigate(workload("assert samplers.MINE", top="import samplers"), schedule_only=True)
    assert run.info["end"]["how"] == "finished"


def test_a_recording_holds_no_secret_and_no_name_of_this_machine(workload, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "inherited-secret")
    monkeypatch.setattr("platform.node", lambda: "build-host-7")
    step = "raise Exception(os.getenv('API_KEY'), os.getenv('SOME_TOKEN'), 'build-host-7', os.path.expanduser('~/x'))"
    env = {"API_KEY": "given-secret", "PROXY": "http://me:hunter2@127.0.0.1", "MALLOC_ARENA_MAX": "2"}
    run = kit.investigate(workload(step), env=env)
    text = gzip.decompress(run.path.read_bytes()).decode()
    assert "Exception" in text and run.info["request"]["env"]["MALLOC_ARENA_MAX"] == "2"
    for private in ("given-secret", "inherited-secret", "hunter2", "build-host-7", f"{Path.home()}/"):
        assert private not in text


SPY = r"""
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
static void tell(void) { close(open(getenv("SPY_FILE"), O_CREAT | O_WRONLY, 0600)); }
int socket(int domain, int type, int protocol) {
    if (domain != AF_INET && domain != AF_INET6) return syscall(SYS_socket, domain, type, protocol);
    tell();
    errno = EACCES;
    return -1;
}
int getaddrinfo(const char *a, const char *b, const struct addrinfo *c, struct addrinfo **d) {
    tell();
    return EAI_FAIL;
}
"""


@pytest.fixture
def spy(tmp_path):
    """Refuses, and notes, any network socket or name look-up, in the kit and in every process that it starts."""
    library = compile_c(SPY, tmp_path / "spy.so")
    return {"LD_PRELOAD": str(library), "SPY_FILE": str(tmp_path / "tried"), "CI": "", "ORT_DISABLE_TELEMETRY": ""}


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_a_run_on_a_local_model_opens_no_connection(spy, tmp_path, backend):
    env = spy | {"LEAK_OR_CACHE_HOME": str(tmp_path / "empty"), "HOME": str(tmp_path)}
    status, answer = cli_json("run", "demo:convnet", "--backend", backend, "--seconds", 4, "--fail-on", "leak", env=env)
    assert answer["end"]["how"] == "finished" and status != 1
    assert not os.path.exists(spy["SPY_FILE"])


def test_the_spy_would_have_noticed(spy, workload):
    cli("run", workload(f"import socket; socket.socket({int(socket.AF_INET)})"), env=spy)
    assert os.path.exists(spy["SPY_FILE"])

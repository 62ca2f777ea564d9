"""A program that is measured has the same files, output, signals and status as when it is not."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, GiB, MiB, cli, command, compile_c, compiled, finding, is_gone, other_python, wait_for, watched

import kit
from kit.core.protocol.census_source import NoCensus
from kit.core.samplers import machine
from kit.extensions.programs import relay
from kit.running import cache
from kit.running.heap.walk import walk
from kit.running.native import build

IS_ROOT = os.getuid() == 0
LOSES = """\
import ctypes, os, signal, sys, time
def lose_for(seconds, then=lambda: None):
    for _ in range(int(seconds * 200)):
        ctypes.CDLL(None).malloc(3000), then(), time.sleep(0.005)
"""
FORKS_A_JOB = f"""{LOSES}
lose_for(2)
if not os.fork():
    os.closerange(3, 256)
    for number in signal.valid_signals() - {{signal.SIGKILL, signal.SIGSTOP}}:
        signal.signal(number, signal.SIG_DFL)
    files = [os.open(f"data{{k}}", os.O_RDWR | os.O_CREAT) for k in range(8)]
    lose_for(1, lambda: [os.write(file, b"a row\\n") for file in files])
    os._exit(0)
print(os.wait()[1])
"""
SAVES = """\
import signal, sys, time
def save(number, _):
    with open("saved", "a") as file:
        print("began", number, file=file, flush=True)
        time.sleep(2.5)
        print("ended", file=file)
    sys.exit()
signal.signal(signal.SIGTERM, save), signal.signal(signal.SIGINT, save)
open("ready", "w").close()
time.sleep(600)
"""


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    program = tmp_path_factory.mktemp("awkward") / "awkward"
    source = ROOT / "tests" / "programs" / "awkward.c"
    subprocess.run(["cc", "-w", "-fno-builtin", "-pthread", source, "-o", program], check=True)
    return program


def small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))


PROGRAMS = {
    "looks at itself": ["awkward", "looks at itself"],
    "waits in calls that a pause interrupts": ["awkward", "waits"],
    "writes to a slow reader": ["awkward", "writes to a slow reader"],
    "ends its main thread": ["awkward", "ends its main thread"],
    "becomes a daemon": ["awkward", "becomes a daemon"],
    "forks a job that closes and resets all": [sys.executable, "-c", FORKS_A_JOB],
    "reads an inherited descriptor": ["sh", "-c", 'cat "/dev/fd/$INHERITED"; cat nothing; exit 7'],
    "buffers its output": [sys.executable, "-c", "import os; print('first'); os.write(1, b'second')"],
    "counts characters in the C locale": ["sh", "-c", "printf '\\303\\251' | wc -m"],
    "drops its privileges": ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups", "sleep", "0.5"],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_bare_and_measured_it_does_the_same(name, awkward, tmp_path):
    if name == "drops its privileges" and not IS_ROOT:
        pytest.skip("only root has privileges to drop")
    (tmp_path / "input").write_text("inherited\n")
    recording = tmp_path / "recording"

    def run(folder, *before):
        folder.mkdir()
        with open(tmp_path / "input") as inherited:
            env = {key: value for key, value in os.environ.items() if not key.startswith(("LC_", "LANG", "PYTHONUN"))}
            env |= {"PATH": f"{awkward.parent}:{env['PATH']}", "INHERITED": str(inherited.fileno())}
            options = {"cwd": folder, "env": env, "pass_fds": [inherited.fileno()], "preexec_fn": small_files}
            done = subprocess.run([*before, *PROGRAMS[name]], input=b"", capture_output=True, **options)
        return done, {path.name: path.read_bytes() for path in folder.iterdir()}

    bare, files = run(tmp_path / "bare")
    measured, its_files = run(tmp_path / "measured", *command("watch", "--owner", "--out", recording, "--"))
    assert its_files == files
    errors = b"".join(line for line in measured.stderr.splitlines(True) if not line.startswith(b"watch, "))
    made = kit.load(recording)
    assert errors == bare.stderr and measured.stdout.startswith(bare.stdout + made.verdict.summary[:12].encode())
    assert [end.status for end in made.recording.main.exits] == [bare.returncode]
    if name in ("looks at itself", "waits in calls that a pause interrupts", "ends its main thread"):
        assert made.recording.main.censuses, made.verdict


SANITIZED = """\
#include <stdlib.h>
#include <string.h>
#ifdef WITH_OPTIONS
const char *__asan_default_options(void) { return "exitcode=9"; }
#endif
int main(int loses, char **_) {
    free(realloc(strdup("text"), 100));
    while (--loses) for (int k = 0; k < 9; k++) memset(malloc(100), 1, 100);
}
"""


@pytest.mark.parametrize(
    ("flags", "variable"),
    [
        (["-fsanitize=address"], "ASAN_OPTIONS=detect_leaks=1"),
        (["-fsanitize=address", "-DWITH_OPTIONS"], ""),
        (["-fsanitize=leak"], ""),
    ],
)
def test_a_script_can_start_a_program_with_a_sanitizer(tmp_path, flags, variable):
    (tmp_path / "main.c").write_text(SANITIZED)
    program = compiled(tmp_path, "main", tmp_path / "main.c", *flags)
    script = ["sh", "-c", f"{variable} {program}; echo $?; {variable} {program} loses; echo $?"]
    bare = subprocess.run(script, capture_output=True, text=True).stdout
    assert bare.startswith("0\n") and bare != "0\n0\n"
    assert cli("watch", "--", *script).stdout.startswith(bare)


ASKS_FOR_ITS_ALLOCATOR = """\
#include <stdio.h>
#include <stdlib.h>
#ifdef FREE_THREADED
void _Py_DecRefShared(void) {}
#endif
void start(void) { puts(getenv("PYTHONMALLOC") ?: "its own"); }
"""


@pytest.mark.parametrize(("flags", "allocator"), [(["-DFREE_THREADED"], "its own"), ([], "malloc")])
def test_only_a_python_that_can_use_malloc_is_told_to(tmp_path, flags, allocator):
    """A library stands in for an embedded Python. tests/test_environments.py has a real one."""
    library = compile_c(ASKS_FOR_ITS_ALLOCATOR, tmp_path / "libpython.so", *flags)
    code = f"import ctypes, os; ctypes.CDLL('{library}').start(); assert 'PYTHONMALLOC' not in os.environ"
    done = cli("watch", "--", sys.executable, "-c", code)
    assert done.stdout.startswith(allocator) and "failed" not in done.stdout


def test_a_daemon_is_followed_and_its_crash_is_a_finding(awkward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = kit.watch([awkward, "becomes a daemon and crashes"])
    assert run.readings["live"].max() > MiB and "The program failed: it was ended by a signal (Aborted)" in str(
        run.verdict
    )


@pytest.mark.integration
@pytest.mark.parametrize("version", ["3.9", "3.10", "3.12", "3.13"])
def test_the_owner_is_the_python_line_in_each_release(version, tmp_path):
    (tmp_path / "añadir.py").write_text(f"{LOSES}lose_for(600)", encoding="utf-8")
    run = watched([other_python(version), tmp_path / "añadir.py"], 3, owner=True)
    assert finding(run, "leak").owner == "lose_for (añadir.py:4)"
    assert not [each for each in run.verdict.findings if each.resource == "resident"], "the samples are not its growth"


@pytest.mark.parametrize("kernel_can_skip", [True, False])
def test_untouched_address_space_is_not_read(awkward, tmp_path, kernel_can_skip):
    """An older kernel is stood in for by a request that no kernel knows."""
    program = build.census()
    if not kernel_can_skip:
        sources = [build.HERE / name for name in build.CENSUS_FILES if name.endswith(".c")]
        subprocess.run(["cc", "-O2", "-DSCAN_REQUEST=0", *sources, "-o", program := tmp_path / "census"], check=True)
    elif tuple(map(int, os.uname().release.split(".")[:2])) < (6, 7):
        pytest.skip("it takes Linux 6.7")
    with subprocess.Popen([awkward, "reserves"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        if kernel_can_skip:
            blocks = walk(program, process.pid).blocks
            assert set(blocks["size"][blocks["lost"] != 0]) == {7000} and 5000 in blocks["size"]
        else:
            with pytest.raises(NoCensus, match="address space"):
                walk(program, process.pid)


@pytest.mark.parametrize(("way", "kind"), [("", "inconclusive"), (" and loses", "leak")])
def test_state_that_only_epoll_points_to_is_not_lost(awkward, way, kind):
    run = watched([awkward, f"keeps state in epoll{way}"], 3, 5)
    assert run.verdict == kind, run.verdict


# --- When a command is ended


def test_a_command_has_no_limit_unless_it_is_given_one():
    run = kit.watch(["true"])
    assert run.recording.request.seconds == float("inf") and run.info["plan"]["max_memory"] is None
    assert run.command == "python -m kit watch -- true"
    assert "--seconds 60" in kit.load(kit.watch(["true"], seconds=60).path).command


@pytest.mark.parametrize(
    ("sent", "to_the_group", "heard"),
    [(signal.SIGTERM, False, 15), (signal.SIGKILL, False, 15), (signal.SIGINT, True, 2), (signal.SIGTERM, True, 15)],
)
def test_it_hears_one_signal_and_has_time_to_save(tmp_path, sent, to_the_group, heard):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(temporary)}, "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command("watch", "--", sys.executable, "-c", SAVES), **options) as started:
        wait_for((tmp_path / "ready").exists)
        family = psutil.Process(started.pid).children(recursive=True)
        (os.killpg if to_the_group else os.kill)(started.pid, sent)
    wait_for(lambda: all(is_gone(process.pid) for process in family))
    assert (tmp_path / "saved").read_text() == f"began {heard}\nended\n" and not list(temporary.iterdir())


LOGS_AND_SAVES = "trap 'echo saving; echo saved > saved; exit' TERM; : > ready; while sleep 0.1; do :; done"


@pytest.mark.parametrize("is_still_read", [True, False])
@pytest.mark.parametrize("before", [[], ["watch", "--"], ["watch", "--step-on", "x", "--"]])
def test_it_can_log_and_save_after_the_kit_was_killed(tmp_path, before, is_still_read):
    words = [*(command(*before) if before else []), "sh", "-c", LOGS_AND_SAVES]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE) as started:
        wait_for((tmp_path / "ready").exists)
        family = psutil.Process(started.pid).children(recursive=True)
        if before and not is_still_read:
            started.stdout.close()
        started.send_signal(signal.SIGKILL if before else signal.SIGTERM)
        assert started.stdout.closed or started.stdout.read() == b"saving\n"
    wait_for(lambda: all(is_gone(process.pid) for process in family))
    assert (tmp_path / "saved").read_text() == "saved\n"


def test_one_that_ignores_the_request_is_killed_after_its_grace(monkeypatch, tmp_path):
    monkeypatch.setattr("kit.extensions.programs.program.GRACE", 0.3)
    stop, ready = threading.Event(), tmp_path / "pid"
    script = f"trap '' TERM; echo $$ > {ready}; exec sleep 600"
    run = kit.watch(["sh", "-c", script], stop=stop, progress=lambda now: now.seconds > 1 and stop.set())
    assert is_gone(int(ready.read_text())) and run.info["end"]["complete"]


GROWS = [
    sys.executable,
    "-c",
    "import time\nkept = []\nwhile len(kept) < 300: kept.append(b'x' * 2**20), time.sleep(0.01)",
]


def test_it_is_ended_at_the_cap_that_it_was_given():
    run = kit.watch(GROWS, max_memory="100MiB")
    assert run.verdict == "inconclusive" and "memory cap of 100 MiB" in run.info["end"]["detail"]


@pytest.mark.parametrize(("free", "detail"), [(2 * MiB, "about to run out"), (GiB, "exited with status 0")])
def test_it_is_ended_if_the_machine_is_about_to_run_out(monkeypatch, free, detail):
    """The machine's figure is a stand-in's."""
    monkeypatch.setattr(machine, "free_memory", lambda pid=None: free)
    monkeypatch.setattr(psutil, "swap_memory", lambda: type("Swap", (), {"free": 0}))
    assert detail in kit.watch(GROWS).info["end"]["detail"]


def test_a_fault_of_the_kits_does_not_end_it(monkeypatch, tmp_path):
    monkeypatch.setattr("kit.extensions.programs.watch.Watch._census", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        kit.watch(["sh", "-c", f"sleep 1; touch {tmp_path}/finished"])
    assert (tmp_path / "finished").exists()


def test_a_long_watch_counts_its_steps_and_keeps_few_rows():
    done = cli("watch", "--step-on", "7$", "--json", "--", "sh", "-c", "seq 500000; sleep 1")
    answer = json.loads(done.stdout)
    assert answer["horizon"]["steps"] == 50_000 and len(kit.load(answer["recording"]).steps) == relay.MOST_TIMED


def test_it_finds_out_when_nobody_reads_its_output(tmp_path):
    with subprocess.Popen(command("watch", "--out", tmp_path / "r", "--", "yes"), stdout=subprocess.PIPE) as started:
        started.stdout.readline()
    assert [end.status for end in kit.load(tmp_path / "r").recording.main.exits] == [-signal.SIGPIPE]


# --- Rights and mounts


@pytest.mark.skipif(not IS_ROOT, reason="only root can act as another user")
def test_a_process_is_the_users_own_though_its_log_is_in_roots_folder(tmp_path):
    code = (
        "import os, subprocess, sys; from kit.extensions.programs.program import Program\n"
        "log = open(sys.argv[1], 'w')\n"
        "os.setgid(65534); os.setuid(65534); child = subprocess.Popen(['cat'], stdin=-1, stdout=log)\n"
        "print(Program(child.pid).has_ended())"
    )
    tmp_path.chmod(0o700)
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "log"]) == b"False\n"


def test_a_cache_folder_that_is_mounted_noexec_is_named(monkeypatch, workload):
    """The mount's flag is a stand-in's."""
    usual, flagged = os.statvfs, type("Mount", (), {"f_flag": os.ST_NOEXEC})
    monkeypatch.setattr(os, "statvfs", lambda path: flagged if Path(path) == cache.home() else usual(path))
    for run in (kit.watch(["sleep", "0.5"]), kit.investigate(workload(), schedule_only=True)):
        assert "is mounted noexec. Set LEAK_OR_CACHE_HOME" in run.verdict.notes[0]

"""A pause leaves every call whole, ends even if the kit does not end it, and still gives a true census."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import ROOT, cli, compiled, running, under_the_ledger, wait_for, watched

import kit
from kit.core.protocol.census_source import NoCensus
from kit.running.heap import debugger
from kit.running.heap.census import walk_checked
from kit.running.heap.history import History
from kit.running.heap.pause import at_the_barrier, by_a_debugger

PROGRAMS = ROOT / "tests" / "programs"


@pytest.fixture(scope="module")
def long_calls(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("calls"), "long_calls", "-w", PROGRAMS / "long_calls.c")


def bad_calls(printed):
    rows = [line.split() for line in printed.decode().splitlines()]
    assert len(rows) == 15 and all(int(calls) for _, calls, _ in rows), rows
    return {name for name, _, bad in rows if int(bad)}


def test_a_thousand_pauses_leave_every_call_whole(long_calls):
    with under_the_ledger(long_calls) as (process, _, ledger):
        for number in range(1000):
            if number % 100 == 0:
                assert len(walk_checked(process.pid, ledger=ledger).blocks)
            with at_the_barrier(ledger):
                pass
        assert bad_calls(process.communicate()[0]) == set()


@pytest.mark.parametrize("stops", [0, 100])
def test_those_calls_are_whole_when_bare_and_are_cut_by_stopping_it(long_calls, stops):
    with running(long_calls) as (process, _):
        for number in [signal.SIGSTOP, signal.SIGCONT] * stops or [0] * 200:
            process.send_signal(number)
            time.sleep(0.005)
        bad = bad_calls(process.communicate()[0])
    assert bad >= {"write-asleep", "writev", "recvmsg", "epoll"} if stops else not bad


ROWS = "import sys\nfor k in range(60): print(bytes(bytearray(2**20)).decode(), k)\nprint('done', file=sys.stderr)"
SLOW_READER = "import os, time\nn = 0\nwhile b := os.read(0, 2**16): n += len(b); time.sleep(0.002)\nprint(n, 'bytes')"


def test_unbuffered_output_into_a_pipe_is_whole(tmp_path):
    script = ["sh", "-c", '"$0" -uc "$1" | "$0" -c "$2"', sys.executable, ROWS, SLOW_READER]
    bare = subprocess.run(script, capture_output=True, text=True).stdout
    assert cli("watch", "--out", tmp_path / "r", "--", *script).stdout.startswith(bare)
    assert kit.load(tmp_path / "r").recording.main.censuses


@pytest.mark.parametrize("loses", [[], ["and loses"]])
@pytest.mark.parametrize("way", ["register", "shuffles", "unmaps"])
def test_a_thread_that_is_not_held_makes_no_block_look_lost(tmp_path, way, loses):
    program, history = compiled(tmp_path, "unheld", "-O2", PROGRAMS / "unheld_threads.c"), History(0)
    with under_the_ledger(program, way, *loses) as (process, _, ledger):
        for number in range(6):
            history.add(number, walk_checked(process.pid, ledger=ledger).blocks)
            process.stdin.write(b".")
            process.stdin.flush()
            process.stdout.readline()
    twice_lost = [cohort for cohort in history.losses().cohorts if cohort.census < number]
    assert {cohort.bytes / cohort.blocks for cohort in twice_lost} == ({3000} if loses else set())


HOLDS_IT = """
import sys, time
from kit.running.heap.ledgers import Ledger
from kit.core.protocol.census_source import NotNow
from kit.running.heap.pause import at_the_barrier, by_a_debugger
pid = int(sys.argv[1])
try:
    with at_the_barrier(Ledger(pid, "ledger.so")) if sys.argv[2] == "barrier" else by_a_debugger(pid):
        print(flush=True), input()
except NotNow as why:
    print(why)
"""


@pytest.mark.parametrize("how", ["barrier", "debugger"])
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP, 0])
def test_the_process_runs_on_if_the_kit_is_killed_or_suspended_in_a_pause(how, sent):
    echo = under_the_ledger(sys.executable, "-uc", "print(); print(input() * 1000); input()")
    with echo as (process, _, _), running(sys.executable, "-c", HOLDS_IT, str(process.pid), how) as (holder, _):
        os.write(process.stdin.fileno(), b"a\n")
        holder.send_signal(sent)
        if not sent:  # with its heartbeat, the pause lasts
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(3 * debugger.LONGEST_SILENCE)
            assert holder.communicate(b"\n")[0] == b""
        assert process.stdout.readline() == b"a" * 1000 + b"\n"
        if sent == signal.SIGSTOP:
            holder.send_signal(signal.SIGCONT)
            assert b"held up" in holder.communicate(b"\n")[0], "a copy of a heap that moved is thrown away"


# --- Only on request: a process that has no ledger


@pytest.mark.parametrize("processor", ["aarch64", "riscv64", os.uname().machine])
@pytest.mark.parametrize(
    ("call", "is_known"),
    [("select.epoll().poll(0.5)", True), ("os.write(os.pipe()[1], bytes(2**20))", False)],
)
def test_a_debugger_stops_no_thread_in_a_call_that_is_not_known_to_start_again(processor, call, is_known):
    """Other processors are stood in for by their tables."""
    with running(sys.executable, "-uc", f"import os, select; print(); {call}") as (process, _):
        wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        stopping = debugger.Debugger(process.pid, processor, {})
        stopping.stop_all()
        was_stopped = psutil.Process(process.pid).status() == psutil.STATUS_TRACING_STOP
        stopping.let_go()
    assert was_stopped == stopping.is_of_all == (is_known and processor == "x86_64")


WAITS = "import ctypes as c; print(); libc = c.CDLL(None); print(libc.epoll_wait(libc.epoll_create1(0), b'.', 1, 700))"


def test_a_debuggers_pauses_neither_fail_a_wait_nor_put_its_time_out_off_for_ever():
    with running(sys.executable, "-uc", WAITS) as (process, _):

        def is_over():
            with contextlib.suppress(NoCensus), by_a_debugger(process.pid):
                pass
            return process.poll() is not None

        wait_for(is_over)
        assert process.stdout.read() == b"0\n"


def test_no_signal_is_lost_in_a_debuggers_pauses():
    code = "import signal; signal.signal(signal.SIGUSR1, lambda *_: print('got', flush=True)); print(); input()"
    with running(sys.executable, "-uc", code) as (process, _):
        for _ in range(10):
            process.send_signal(signal.SIGUSR1)
            with by_a_debugger(process.pid):
                pass
            assert process.stdout.readline() == b"got\n"


def test_a_process_without_the_ledger_is_paused_only_on_request():
    command = ["env", "-u", "LD_PRELOAD", "sleep", "600"]
    unasked = kit.watch(command, seconds=1)
    assert not unasked.recording.main.censuses and "census=True allows" in unasked.recording.notes[0]
    assert watched(command, 1, censuses=1, census=True)


def test_no_census_forbids_every_pause(monkeypatch, workload, tmp_path):
    done = cli("watch", "--no-census", "--verbose", "--out", tmp_path / "r", "--", "sleep", "1")
    assert "--no-census" in kit.load(tmp_path / "r").command and "No census was made" in done.stdout
    monkeypatch.setattr("kit.running.heap.walk.at_the_barrier", lambda *_: pytest.fail("it was paused"))
    assert not kit.watch(["sleep", "1"], census=False).recording.main.censuses
    assert not kit.investigate(workload(), seconds=1, census=False).recording.main.censuses

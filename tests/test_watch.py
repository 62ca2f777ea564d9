"""Programs as they are: commands that the kit starts, and processes that are running already."""

import contextlib
import glob
import json
import os
import subprocess
import sys

import psutil
import pytest
from helpers import ROOT, MiB, cli, cli_json, command, finding, is_gone, needs, wait_for, watched
from pytest import approx

import kit

pytestmark = pytest.mark.integration

BLOCK = 4008


def built(folder, *flags):
    source = ROOT / "tests" / "programs" / "loop.c"
    subprocess.run(["cc", "-O1", "-fno-builtin", source, *flags, "-o", folder / "loop"], check=True)
    return folder / "loop"


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return built(tmp_path_factory.mktemp("loop"))


@contextlib.contextmanager
def running(*words):
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        drain = subprocess.Popen(["cat"], stdin=process.stdout, stdout=subprocess.DEVNULL)
        try:
            yield process
        finally:
            process.kill()
            drain.wait()


def test_lost_blocks_under_a_growing_cache_are_proved_sized_and_named(loop, tmp_path):
    run = watched([loop, "loses and caches"], step_on=r"frame \d+ done", owner=True, given="64GiB")
    leak = finding(run, "leak", lost=True, per="step")
    assert leak.amount == approx(BLOCK, rel=0.15) and leak.owner == "make_frame in loop"
    assert "would reach 64.0 GiB in" in leak.meaning
    assert kit.load(run.path).verdict == run.verdict and len(run.steps) > 100
    assert len(run.plot("census", "objects").axes) == 2
    assert "watch --" in run.report(tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("way", "kind"),
    [("idles", "steady"), ("fills", "bounded-cache"), ("disguises", "steady"), ("caches", "inconclusive")],
)
def test_its_healthy_twins(loop, way, kind):
    verdict = watched([loop, way], censuses=3).verdict
    assert verdict == kind, verdict
    if kind == "inconclusive":
        assert (
            verdict.findings[0].per == "second"
            and "workload file" in verdict.summary
            and "requests" not in str(verdict)
        )


def test_what_a_program_frees_as_it_ends_does_not_clear_it(loop):
    run = kit.watch([loop, "caches", "1000"])
    assert finding(run, "inconclusive", resource="heap").amount > 0 and "exited with status 0" in str(run.verdict.notes)


def test_the_owner_in_python_is_its_line_also_in_a_child(tmp_path):
    (tmp_path / "job.py").write_text(
        "import ctypes, os, time\nlibc = ctypes.CDLL(None)\nif os.fork(): os.wait()\n"
        "def work():\n    libc.malloc(3000)\nwhile True:\n    work()\n    time.sleep(0.002)"
    )
    run = watched([sys.executable, tmp_path / "job.py"], 6, owner=True)
    assert finding(run, "leak", per="second").owner == "work (job.py:5)"


def test_input_and_output_pass_through_and_stay_out_of_the_json(tmp_path):
    """Steps are counted at a reading, so the program stays until its own recording has what is needed."""
    echo = "cat; echo complaint >&2"
    for step_on, entry in (([], "reading"), (["--step-on", "hello"], "steps")):
        stay = f'''until gzip -dc "$0" 2>/dev/null | grep -q '"type":"{entry}"'; do sleep 0.05; done'''
        options = ["--json", "--seconds", 60, "--out", tmp_path / entry, *step_on]
        done = cli(
            "watch", *options, "--", "sh", "-c", f"{echo}; {stay}", tmp_path / entry, stdin=None, input="hello\n"
        )
        assert "hello\n" in done.stderr and "complaint\n" in done.stderr
        assert json.loads(done.stdout)["horizon"]["steps"] == bool(step_on)
        assert "exited with status 0" in done.stdout
    assert cli("watch", "--", "sh", "-c", echo, stdin=None, input="hello\n").stdout.startswith("hello\n")


def test_without_the_ledger_it_is_read_from_outside(tmp_path):
    run = kit.watch([built(tmp_path, "-static"), "loses"], seconds=4)
    assert finding(run, "inconclusive", resource="resident").amount > 0 and "statically" in str(run.verdict.notes)


def test_a_program_that_is_linked_with_another_allocator_is_counted(tmp_path):
    jemalloc = needs(glob.glob("/usr/lib/*/libjemalloc.so.2"), "jemalloc")[0]
    run = kit.watch([built(tmp_path, jemalloc), "loses"], seconds=3)
    assert finding(run, "inconclusive", resource="heap").amount > 0


@pytest.mark.parametrize(
    ("way", "kind", "part"),
    [
        ("loses", "leak", "lost"),
        ("lost-once", "inconclusive", "lost"),
        ("caches", "inconclusive", "reachable"),
        ("pins", "allocator-retention", "free_resident"),
    ],
)
def test_a_census_of_a_running_process(loop, way, kind, part):
    with running(loop, way) as process:
        run = watched(process.pid, census=True)
        assert psutil.Process(process.pid).status() in (psutil.STATUS_SLEEPING, psutil.STATUS_RUNNING)
    status, answer = cli_json("show", run.path)
    assert answer["verdict"] == kind, run.verdict
    assert answer["census"][part] > max(MiB / 2, 0.8 * sum(answer["census"].values()))


def test_without_census_a_running_process_is_never_paused(loop, monkeypatch):
    monkeypatch.setattr("kit.running.heap.walk.by_a_debugger", lambda *_: pytest.fail("it was paused"))
    with running(loop, "loses") as process:
        run = kit.watch(process.pid, seconds=3)
        assert process.poll() is None
    assert "again with census=True" in finding(run, "inconclusive").meaning


def test_a_process_that_ends_meanwhile_or_has_ended(loop):
    with running(loop, "idles", "100") as process:
        assert "exited with status 0 after" in str(kit.watch(process.pid, census=True).verdict.notes)
        done = cli("watch", "--pid", process.pid)
    assert done.returncode == 2 and "No process has the id" in done.stderr


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
def test_another_users_process(loop):
    code = (
        "import os, sys; from kit.extensions.programs.program import Program\n"
        "from kit import InputError; os.setuid(65534)\n"
        "try: Program(int(sys.argv[1]))\nexcept InputError as error: print(error)"
    )
    with running(loop, "idles") as process:
        assert "another user's" in subprocess.check_output([sys.executable, "-c", code, str(process.pid)], text=True)


ESCAPES = "import subprocess; subprocess.run(['sh', '-c', 'setsid env -i sleep 600 & echo $! > {}'])\n"


@pytest.mark.parametrize("how", ["watch", "run"])
def test_no_process_outlives_a_kit_that_is_killed(workload, tmp_path, how):
    path = workload("time.sleep(0.01)", top=ESCAPES.format(tmp_path / "pid") + "time.sleep(600)")
    words = ["watch", "--", sys.executable, path] if how == "watch" else ["run", path]
    with subprocess.Popen(command(*words)) as started:
        orphan = int(wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
        others = psutil.Process(started.pid).children(recursive=True)
        started.kill()
    wait_for(lambda: all(is_gone(pid) for pid in (orphan, *(other.pid for other in others))))


def test_repeat_shows_the_command_and_asks(tmp_path):
    (tmp_path / "ran").touch()
    run = kit.watch(["sh", "-c", f"echo >> {tmp_path}/ran; sleep 0.1"])
    refused = cli("repeat", run.path)
    assert "It runs the command: sh -c" in refused.stderr and (tmp_path / "ran").read_text() == "\n"
    cli("repeat", run.path, "--yes")
    assert (tmp_path / "ran").read_text() == "\n\n"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["run", "4242"], "watch --pid 4242"),
        (["run", sys.executable], "watch -- "),
        (["run", "sh -c true"], "watch -- sh -c true"),
        (["run", "http://127.0.0.1:1/"], "--url URL"),
        (["run", "rss.csv"], "kit read rss.csv"),
        (["watch"], "Give a command"),
        (["watch", "--", "no-such-program"], "was not found"),
        (["watch", "--step-on", "(", "--", "true"], "regular expression"),
    ],
)
def test_a_slip_names_the_way_out(words, advice):
    done = cli(*words)
    assert done.returncode == 2 and advice in done.stderr

"""Workload files in C and C++."""

import subprocess
import sys

import pytest
from helpers import cli, compile_c, finding, investigate
from pytest import approx

C = """\
#include <stdlib.h>
void *setup(void) { return malloc(100000); }
void step(void *state, long i) { free(malloc(SIZE)); ON_A_STEP; }
void teardown(void *state) { ON_TEARDOWN; }
"""
CXX = """\
#include <string>
#include <vector>
struct Codec { std::vector<std::string> names; };
void remember(Codec &codec) { new std::string[3]; }
extern "C" void *setup() { return new Codec; }
extern "C" void step(void *state, long) { remember(*static_cast<Codec *>(state)); }
"""


def flags(on_a_step="0", on_teardown="free(state)"):
    return [f"-DON_A_STEP={on_a_step}", f"-DON_TEARDOWN={on_teardown}", "-DSIZE=500"]


@pytest.mark.parametrize(
    ("options", "found"),
    [({}, []), ({"on_a_step": "malloc(72)"}, [("step", 72)]), ({"on_teardown": "0"}, [("load", 100_000)])],
    ids=["healthy", "on a step", "on a load"],
)
def test_c_gets_the_whole_experiment(tmp_path, options, found):
    (tmp_path / "w.c").write_text(C)
    verdict = investigate(tmp_path / "w.c", 4, {"repeats": 500}, env={"CFLAGS": " ".join(flags(**options))}).verdict
    assert [(f.kind, f.per, f.amount) for f in verdict.findings] == [
        ("leak", per, approx(amount, rel=0.05)) for per, amount in found
    ]


def test_cxx_is_named_by_its_function_and_is_loaded_once_without_a_teardown(tmp_path):
    (tmp_path / "codec.cpp").write_text(CXX)
    run = investigate(tmp_path / "codec.cpp", 4, {"loads": 1}, owner=True)
    assert finding(run, "leak", lost=True).owner == "remember in codec.so"
    assert "has no teardown()" in str(run.verdict.notes)


def test_a_library_and_its_reproducer(tmp_path):
    library = compile_c(C, tmp_path / "libw.so.1", "-fno-builtin", *flags(on_a_step="malloc(72)"))
    script = investigate(library, 4).report(tmp_path / "reproducer.py")
    rounds = "200"  # its own count follows the run's, which on a slow machine is too few to outweigh malloc's caches
    lines = subprocess.check_output([sys.executable, script, library, rounds], text=True).splitlines()
    first, last = (int(line.split("live")[1].split()[0].replace(",", "")) for line in (lines[0], lines[-1]))
    assert (last - first) / int(lines[-1].split()[0].replace(",", "")) == approx(80, rel=0.1)


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("w.c", "void *setup(void) { return missing_name; }", "w.c:1:28: error"),
        ("w.c", "void absent(void); void *setup(void) { absent(); return 0; }", "undefined reference to `absent'"),
        ("w.cpp", "void *setup() { return 0; }\nvoid step(void *, long) {}", 'put `extern "C"` before it'),
        ("w.so", "not a library", "could not be loaded"),
    ],
)
def test_what_cannot_be_built_or_loaded_is_wrong_input(tmp_path, name, source, words):
    (tmp_path / name).write_text(source)
    done = cli("run", tmp_path / name)
    assert done.returncode == 2 and words in done.stderr

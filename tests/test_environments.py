"""Old releases, local wheels, indexes, containers, clusters, other Pythons, and the cache folder."""

import math
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT, GiB, MiB, cli, dense, finding, investigate, needs, other_python, uv

import kit
from kit.core.request import Request
from kit.core.runners import BACKENDS
from kit.core.runners.base import release
from kit.core.samplers import cgroups
from kit.running.process import packages
from kit.running.process.environments import environment

pytestmark = pytest.mark.integration

# The oldest that each back end takes, of those with a wheel for Python 3.9.
OLDEST = {"onnxruntime": "1.10.0", "openvino": "2023.1.0", "opencv": "4.5.1.48", "mnn": "3.0.0"}


@pytest.mark.parametrize("name", OLDEST)
def test_the_oldest_release_of_a_back_end_gets_companions_of_its_time_and_runs(name, tmp_path):
    backend = BACKENDS[name]
    assert release(OLDEST[name]) >= release(backend.oldest)
    options = {"requirements": [f"{backend.packages[0]}=={OLDEST[name]}"], "python": other_python("3.9")}
    run = kit.investigate(dense(tmp_path / "m.onnx", 8, 1), shapes="n=1", steps=2, schedule_only=True, **options)
    assert list(run.steps["outputs"]) == ["1x8"] * 2
    assert run.info["versions"]["numpy"].startswith("1.") == (name != "mnn")  # which came after numpy 2


def test_an_old_openvino_gets_the_setuptools_that_it_needs(workload):
    path = workload(top="import openvino.runtime, pkg_resources")
    options = {"requirements": ["openvino==2022.2.0"], "python": other_python("3.9")}
    assert len(kit.investigate(path, steps=2, schedule_only=True, **options).steps) == 2


def wheel(folder, version, code=""):
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"mine-{version}-py3-none-any.whl", "w") as archive:
        info = f"mine-{version}.dist-info"
        archive.writestr("mine.py", code)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: mine\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def test_a_wheel_that_is_built_again_is_installed_again(tmp_path):
    for build in ("first", "second"):
        python = packages.make_environment(sys.executable, [str(wheel(tmp_path, "1.0", f"print('{build}')"))], [])
        assert subprocess.check_output([python, "-c", "import mine"], text=True).strip() == build
    assert packages.package_name("dist/onnxruntime-1.24.0-cp311-cp311-linux_x86_64.whl") == "onnxruntime"


@pytest.fixture
def pips_index(tmp_path, monkeypatch):
    for name in (*packages.UV_INDEX_VARIABLES, "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return lambda address: (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {address}\n")


def test_releases_come_from_pips_index_and_the_last_takes_in_its_builds(tmp_path, pips_index):
    names = [wheel(tmp_path / "mine", version).name for version in ("4.8", "4.9.0.80", "4.10.0.84", "4.11.0.86")]
    (tmp_path / "mine" / "index.html").write_text("".join(f'<a href="{name}">{name}</a>' for name in names))
    pips_index(tmp_path.as_uri())
    assert packages.releases("mine", "4.9", "4.10", sys.executable) == ["4.9.0.80", "4.10.0.84"]


def test_a_failure_of_uv_is_not_the_end_of_the_releases(tmp_path, pips_index):
    (tmp_path / "mine" / "index.html").mkdir(parents=True)  # which cannot be read
    pips_index(tmp_path.as_uri())
    with pytest.raises(kit.InputError, match="could not be listed"):
        packages.releases("mine", "1", "2", sys.executable)


def test_tensorrts_releases_are_listed():
    assert packages.releases("tensorrt", "10.5", "10.6", sys.executable)[:2] == ["10.5.0", "10.6.0"]


@pytest.mark.parametrize(("here", "there"), [(None, "65536"), ("1000000", None)])
def test_a_cluster_measures_with_the_variables_of_a_local_run(workload, monkeypatch, here, there):
    def have(value):
        monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
        if value:
            monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", value)

    class Nanny(ThreadPoolExecutor):
        def submit(self, *arguments):
            have(there)
            return super().submit(*arguments)

    have(here)
    path = workload(f"assert os.environ.get('MALLOC_TRIM_THRESHOLD_') == {here!r}")
    with Nanny() as cluster:
        result = kit.compare(path, {"a": {}}, repeats=1, verdicts=False, executor=cluster)
    assert not result.errors and result.runs["a"][0].info["plan"]["inherited"].get("MALLOC_TRIM_THRESHOLD_") == here


FIRST, SECOND = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("kind", "own", "root", "files", "room"),
    [
        (SECOND, "0::/", "/", {"memory.max": GiB, "memory.stat": f"anon {MiB}\nfile 9"}, GiB - MiB),
        (SECOND, "0::/pod/box", "/", {"pod/memory.max": GiB, "pod/box/memory.max": "max"}, GiB),
        (SECOND, "0::/pod/box", "/", {"pod/memory.max": GiB, "pod/box/memory.max": MiB}, MiB),
        (SECOND, "0::/mine", "/", {"other/memory.max": MiB}, math.inf),
        (
            FIRST,
            "4:cpu,memory:/box",
            "/",
            {"box/memory.limit_in_bytes": GiB, "box/memory.stat": "total_rss 5"},
            GiB - 5,
        ),
        (FIRST, "4:memory:/docker/abc", "/docker/abc", {"memory.limit_in_bytes": GiB}, GiB),
    ],
)
def test_the_limit_of_a_container(tmp_path, kind, own, root, files, room):
    """On stand-ins for the kernel's files."""
    (tmp_path / "cgroup").write_text(f"{own}\n")
    (tmp_path / "mountinfo").write_text(f"30 25 0:26 {root} /the\\040groups rw shared:4 - {kind}\n")
    for name, content in files.items():
        (tmp_path / "root" / "the groups" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / "the groups" / name).write_text(f"{content}\n")
    assert cgroups.room(tmp_path, viewer=tmp_path) == room


@pytest.mark.slow
def test_free_threaded_python(workload, tmp_path):
    create = [needs(shutil.which("micromamba"), "micromamba"), "create", "-qy", "-p", tmp_path / "free"]
    subprocess.run([*create, "--override-channels", "-c", "conda-forge", "python-freethreading=3.14"], check=True)
    python = environment(Request("", python=str(tmp_path / "free"), requirements=["psutil"]), []).python
    leak = investigate(workload("state.append(b'x' * 5000 + bytes(i))"), 4, python=python)
    assert leak.verdict == "leak" and "free-threaded" in str(leak.verdict.notes)
    assert investigate(workload("b'x' * 5000 + bytes(i % 99)"), 4, python=python).verdict != "leak"
    for before in ([], ["sh", "-c", '"$@"', "script"]):
        run = kit.watch([*before, python, "-c", "import time; time.sleep(1)"])
        assert "exited with status 0" in run.info["end"]["detail"]


def with_a_changed_psutil(folder, code):
    (folder / "sitecustomize.py").write_text(f"import psutil\n{code}")
    return {"PYTHONPATH": str(folder)}


@pytest.mark.slow
def test_an_owner_is_found_where_psutil_lists_no_mappings(workload, tmp_path):
    """As on macOS, for which this is a stand-in."""
    env = with_a_changed_psutil(tmp_path, "del psutil.Process.memory_maps")
    run = investigate(workload("state.append(bytes(5000))"), 3, env=env, owner=True)
    assert finding(run, "leak", per="step").owner.startswith("step (workload.py:")


def test_a_failure_in_the_first_reading_is_explained(workload, tmp_path):
    env = with_a_changed_psutil(tmp_path, "psutil.heap_info = lambda: 1 / 0") | {"LEAK_OR_CACHE_SAMPLERS": "psutil"}
    done = cli("run", workload(), "--plot", tmp_path / "figure.png", env=env)
    assert done.returncode == 3 and "could not be read (ZeroDivisionError" in " ".join(done.stdout.split())


def test_a_full_cache_disk_is_named_and_the_cache_can_be_cleared(workload, tmp_path):
    env = {"LEAK_OR_CACHE_HOME": str(tmp_path / "home")}
    (compiler := tmp_path / "cc").write_text(
        "#!/bin/sh\necho 'ld: final link failed: No space left on device' >&2\nexit 1"
    )
    compiler.chmod(0o755)
    said = " ".join(cli("run", workload(), "--schedule-only", env=env | {"CC": str(compiler)}).stdout.split())
    assert "the disk is too full" in said and "kit cache --clear" in said and "headers" not in said

    cli("run", workload(), "--schedule-only", env=env)
    (tmp_path / "home" / "models" / "mine").mkdir(parents=True)
    assert "can be rebuilt" in cli("cache", env=env).stdout and list((tmp_path / "home").glob("ledger/*"))
    assert cli("cache", "--clear", env=env).returncode == 0
    left = [path.parent.name for path in (tmp_path / "home").glob("*/*")]
    assert sorted(left) == ["models", "recordings", "recordings"]


SMOKE = """\
import sys, kit
run = kit.investigate("demo:convnet", steps=8, schedule_only=True)
run.report("report.html")
assert kit.read_log(sys.argv[1]).plot().axes and kit.investigate(lambda i: i, steps=2, schedule_only=True).account.size
from kit.running.inputs import hub
from kit.running.process import packages
assert packages.releases("six", "1.15", "1.16", sys.executable) == ["1.15.0", "1.16.0"]
kit.workbench().wait()
"""


@pytest.mark.slow
def test_the_lowest_versions_that_the_kit_declares(tmp_path):
    uv("venv", "--no-project", "--python", other_python("3.11"), tmp_path / "env")
    lowest = ["--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml"]
    uv("pip", "install", "--python", tmp_path / "env", *lowest, f"openvino>={BACKENDS['openvino'].oldest}")
    command = [tmp_path / "env" / "bin" / "python", "-c", SMOKE, ROOT / "data" / "service" / "memory.csv"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


@pytest.mark.parametrize("setting", ["extra-index-url = {index}", "find-links = {folder}"])
def test_a_private_name_comes_from_pips_other_sources(tmp_path, pips_index, monkeypatch, setting):
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    for place, version in (("private", "1.0"), ("public", "9.0")):
        name = wheel(tmp_path / place / "mine", version, f"print('{place}')").name
        (tmp_path / place / "mine" / "index.html").write_text(f'<a href="{name}">{name}</a>')
    pips_index((tmp_path / "public").as_uri())
    line = setting.format(index=(tmp_path / "private").as_uri(), folder=tmp_path / "private" / "mine")
    with open(tmp_path / "pip.conf", "a") as file:
        file.write(line + "\nno-index = true" * ("find-links" in setting))
    python = packages.make_environment(sys.executable, ["mine>0" + ".0" * len(setting)], [])
    assert subprocess.check_output([python, "-c", "import mine"], text=True).strip() == "private"

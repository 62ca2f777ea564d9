"""The GPU back ends, on stand-ins for NVIDIA's libraries. Nothing here runs on a GPU, or says how one behaves."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import ROOT, MiB, cli, cli_run, compile_c, dense, finding, investigate, save_model
from pytest import approx

import kit
from kit.core.gpu import has_nvml
from kit.core.request import Request
from kit.core.runners import BACKENDS
from kit.extensions.gpu.tensorrt import TensorRt
from kit.running.process.environments import environment

STANDINS = Path(__file__).parent / "standins"
GPU_PACKAGE = "onnxruntime-gpu==1.32.0"  # the stand-in has the layout of its CUDA, 13
USES_CUDA = "ctypes.CDLL('libcuda.so.1'); add = ctypes.CDLL('libnvidia-ml.so.1').standin_add"
pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="for Linux on x86-64"),
]


def python_with(*requirements):
    return environment(Request("", requirements=list(requirements)), []).python


def library(folder, name, source, *flags):
    return compile_c(source, folder / name, f"-Wl,-soname,{name}", *flags)


def returning_zero(names):
    return "".join(f"long {name}(void) {{ return 0; }}\n" for name in names)


def driver(folder, *flags):
    library(folder, "libnvidia-ml.so.1", (STANDINS / "nvml.c").read_text(), *flags)
    library(folder, "libcuda.so.1", "")
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    return driver(tmp_path_factory.mktemp("nvml"))


def nvml_figures(env, times=1):
    code = (
        "import ctypes, json; from kit.extensions.gpu.nvml import Nvml; ctypes.CDLL('libcuda.so.1'); nvml = Nvml();"
        "nvml.choose('0000:3B:00.0'); ctypes.CDLL('libnvidia-ml.so.1').standin_add(ctypes.c_longlong(3 << 20));"
        f"print(json.dumps([[nvml.figures() for _ in range({times})][-1], nvml.name, nvml.problem]))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=os.environ | env))


@pytest.mark.parametrize(
    ("mode", "own", "whole"),
    [("own", 104 * MiB, None), *((mode, None, 604 * MiB) for mode in ("foreign", "no-figure", "unsupported"))],
)
def test_nvml_uses_the_processs_own_figure_or_else_the_devices(nvml, mode, own, whole):
    figures, name, _ = nvml_figures(nvml | {"STANDIN_NVML": mode})
    assert figures == {"gpu": own, "gpu_device": whole}
    assert name.startswith("Stand-in GPU 1"), "found by its PCI id, not by CUDA's number"


def test_under_mig_the_instance_is_read(nvml):
    figures, name, problem = nvml_figures(nvml | {"STANDIN_NVML": "mig"})
    assert figures == {"gpu": 104 * MiB, "gpu_device": None} and "MIG" in name and not problem


def test_nvml_on_an_old_driver(tmp_path):
    assert nvml_figures(driver(tmp_path, "-DOLD_DRIVER"))[0]["gpu"] == 104 * MiB


def test_a_lost_gpu_is_unknown_and_not_zero(nvml):
    figures, _, problem = nvml_figures(nvml | {"STANDIN_NVML": "lost"}, times=50)
    assert figures == {"gpu": None, "gpu_device": None} and "lost" in problem


@pytest.mark.parametrize(("change", "kind"), [(65536, "leak"), (0, "one-time")])
def test_a_workload_file_that_uses_the_gpu_is_watched(nvml, workload, change, kind):
    run = investigate(workload(f"add(ctypes.c_longlong({change}))", top=USES_CUDA), env=nvml, seconds=6)
    assert run.verdict == kind
    assert finding(run, kind, resource="gpu").amount == approx(change or 100 * MiB, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behaviour", "change", "kind"),
    [
        ({"STANDIN_NVML": "foreign"}, 65536, "inconclusive"),
        ({"STANDIN_NVML": "foreign"}, 0, "steady"),
        ({"STANDIN_BARRED": "1"}, 65536, "leak"),
        ({"STANDIN_BARRED": "1"}, 0, "one-time"),
        ({"STANDIN_NVML": "barred"}, 65536, "inconclusive"),
    ],
)
def test_a_leak_on_one_of_two_gpus_is_never_cleared(nvml, workload, behaviour, change, kind):
    path = workload(f"add(ctypes.c_longlong({change}))", top=USES_CUDA)
    verdict = investigate(path, 4, env=nvml | behaviour).verdict
    assert verdict == kind and all(found.resource == "gpu" for found in verdict.findings[:1]), verdict


def test_a_gpu_that_cannot_be_read_does_not_matter_to_work_on_the_cpu(nvml, workload):
    assert investigate(workload(), 3, env=nvml | {"STANDIN_NVML": "barred"}).verdict == "steady"


@pytest.mark.parametrize(("top", "kind"), [("", "steady"), (USES_CUDA, "inconclusive")])
def test_a_neighbour_is_charged_only_to_work_that_loaded_cuda_itself(nvml, workload, top, kind):
    verdict = investigate(workload(top=top), 2, env=nvml | {"STANDIN_NEIGHBOUR": "1"}).verdict
    assert verdict == kind, verdict


@pytest.mark.parametrize(
    ("mode", "top", "advice"),
    [("mig-barred", "", "must be given an instance"), ("own", "sys.modules['pynvml'] = None", "Install nvidia-ml-py")],
)
def test_the_advice_fits_why_the_gpu_was_not_read(nvml, workload, mode, top, advice):
    path = workload("add(ctypes.c_longlong(65536))", top=f"{top}\n{USES_CUDA}")
    verdict = investigate(path, 2, env=nvml | {"STANDIN_NVML": mode}).verdict
    assert verdict == "inconclusive" and advice in verdict.findings[0].meaning, verdict


# Other processes than the worker, which the kit reads from outside.


@pytest.fixture
def shared_gpu(nvml, tmp_path):
    return nvml | {"STANDIN_SHARED": str(tmp_path / "gpu")}


def server(tmp_path, change):
    """Its requests, and the flag that starts it."""
    rows = (json.dumps({"path": "/", "body": f"{k:05}"}) for k in range(500))
    (tmp_path / "requests.jsonl").write_text("\n".join(rows))
    code = f"if not kept: import ctypes; {USES_CUDA}; kept.append(0)\nadd(ctypes.c_longlong({change}))"
    command = [sys.executable, str(ROOT / "tests" / "programs" / "echo.py"), "{port}", code]
    return tmp_path / "requests.jsonl", f"--program={shlex.join(command)}"


def on_the_gpu(answer):
    return [found for found in answer["findings"] if found["resource"] == "gpu"]


@pytest.mark.parametrize(
    ("mode", "change", "kind"),
    [
        ("own", 65536, "leak"),
        ("own", 0, None),
        ("foreign", 65536, "inconclusive"),
        ("foreign", 0, None),
        ("barred", 65536, "inconclusive"),
    ],
)
def test_a_server_that_leaks_on_the_gpu_is_never_cleared(shared_gpu, tmp_path, mode, change, kind):
    requests, program = server(tmp_path, change)
    env = shared_gpu | {"STANDIN_NVML": mode}
    out = ["--out", tmp_path / "r.recording", "--force"]
    status, answer = cli_run(requests, 4, program, *out, needs={"repeats": 600}, env=env)
    if kind is None:
        assert status == 0 and "gpu" in answer["smallest_leak"], answer
        return
    assert answer["verdict"] == on_the_gpu(answer)[0]["kind"] == kind, answer
    if kind == "leak":
        assert on_the_gpu(answer)[0]["amount"] == approx(change, rel=0.1)
        [curve] = kit.load(tmp_path / "r.recording").plot("gpu").axes[0].lines
        assert len(set(curve.get_ydata())) > 10, "the figure shows the rise"


CHILD = """\
code = "import ctypes, sys; {uses_cuda}\\nfor line in sys.stdin: add(ctypes.c_longlong({change})); print(flush=True)"
child = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)"""


@pytest.mark.parametrize(
    ("mode", "change", "kind"),
    [("own", 65536, "leak"), ("own", 0, None), ("foreign", 65536, "inconclusive"), ("barred", 65536, "inconclusive")],
)
def test_a_child_that_leaks_on_the_gpu_is_never_cleared(shared_gpu, workload, mode, change, kind):
    step = "child.stdin.write(b'\\n')\nchild.stdout.read(1)"
    path = workload(step, top=CHILD.format(uses_cuda=USES_CUDA, change=change))
    status, answer = cli_run(path, 3, needs={"repeats": 600}, env=shared_gpu | {"STANDIN_NVML": mode})
    if kind is None:
        assert status == 0 and "gpu" in answer["smallest_leak"], answer
    else:
        assert answer["verdict"] == on_the_gpu(answer)[0]["kind"] == kind, answer


@pytest.mark.parametrize(
    ("mode", "change", "words"),
    [
        ("own", MiB, "this process's GPU memory rose"),
        ("own", 0, None),
        ("foreign", MiB, "the whole GPU rose"),
        ("foreign", 0, None),
        ("barred", MiB, "too few readings of its GPU memory. NVML said"),
    ],
)
def test_a_watched_program_that_grows_on_the_gpu_is_never_cleared(shared_gpu, tmp_path, mode, change, words):
    code = f"import ctypes, time; {USES_CUDA}\nwhile True: add(ctypes.c_longlong({change})); time.sleep(0.02)"
    options = ["--seconds", 4, "--json", "--", sys.executable, "-c", code]
    answer = json.loads(cli("watch", *options, env=shared_gpu | {"STANDIN_NVML": mode}).stdout)
    if words is None:
        assert not on_the_gpu(answer) and "CUDA" not in str(answer["findings"]), answer
        assert "gpu" in answer["smallest_leak"], answer
    else:
        assert answer["verdict"] == "inconclusive" and words in answer["findings"][0]["evidence"], answer


@pytest.mark.parametrize(("version", "extra"), [("580.65.06", "gpu"), ("550.54", "gpu-cuda12"), ("470.1", "cpu")])
def test_make_and_doctor_choose_the_cuda_by_the_driver(nvml, tmp_path, version, extra):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {version}")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = os.environ | nvml | {"STANDIN_DRIVER": version, "PATH": f"{tmp_path}:{os.environ['PATH']}", "MAKEFLAGS": ""}
    planned = subprocess.check_output(["make", "--dry-run", "--always-make", "setup"], cwd=ROOT, env=env, text=True)
    assert f'".[{extra},' in planned
    code = "from kit.running import doctor; print(doctor._check_driver().detail)"
    said = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert ("too old" if extra == "cpu" else f"`{extra}`") in said


@pytest.mark.skipif(has_nvml(), reason="this machine has an NVIDIA driver")
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime-cuda"])
def test_with_no_gpu_the_message_says_what_is_missing(backend):
    done = cli("run", "demo:convnet", "--backend", backend)
    assert done.returncode == 2 and "needs an NVIDIA GPU, and no driver was found" in done.stderr


# ONNX Runtime's real CUDA provider, on a stand-in CUDA runtime.


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("cuda"), python_with(GPU_PACKAGE, "nvidia-ml-py")
    env = driver(folder)
    provider = next(Path(python).parent.parent.rglob("libonnxruntime_providers_cuda.so"))
    wanted = re.findall(r" U (\w+)(?:@(\S+))?", subprocess.check_output(["nm", "-D", provider], text=True))
    library(folder, "libcuda.so.1", returning_zero(name for name, _ in wanted if re.match("cu[A-Z]", name)))
    for name in ("libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10"):
        bodies = (STANDINS / "cudart.c").read_text() if "cudart" in name else ""
        rest = returning_zero(symbol for symbol, home in wanted if home == name and f"{symbol}(" not in bodies)
        (folder / "versions").write_text(f"{name} {{ global: *; }};")
        flags = [f"-Wl,--version-script={folder}/versions", f"-L{folder}", "-l:libnvidia-ml.so.1"]
        library(folder, name, bodies + rest, *flags)
    model = dense(folder / "dense.onnx", 16, 2)

    def run(shapes="n=100", more_env=None, **options):
        options = {"backend": "onnxruntime-cuda", "python": python, "seconds": 10, "shapes": shapes, **options}
        return investigate(model, env=env | (more_env or {}), **options)

    return run


RISING = {"shapes": "n=100,200,300,400,500,600,700,100000", "schedule": "cycle", "steps": 16}


def test_cudas_arena_is_a_bounded_cache_which_shrinkage_gives_back(cuda):
    run = cuda(**RISING)
    assert run.verdict == "bounded-cache" and "simulated" in run.info["gpu"]
    assert finding(run, "bounded-cache", resource="gpu").held_by == "model"
    assert "What is taken on the GPU?" in run.plot().axes[0].get_title("left")
    shrunk = cuda(**RISING, settings={"arena_shrinkage": True}, schedule_only=True)
    assert shrunk.steps["gpu"][15] < run.steps["gpu"][15] - 10 * MiB


def test_a_planted_device_leak_is_a_leak_and_its_twin_is_not(cuda):
    leak = cuda(more_env={"STANDIN_LEAK": "20000"})
    assert finding(leak, "leak", resource="gpu", per="step").amount == approx(20_000, rel=0.1)
    healthy = cuda()
    assert healthy.verdict == "one-time"
    assert healthy.verdict.limits["gpu"] >= 8 * MiB / healthy.verdict.horizon["repeats"]


def test_the_whole_devices_figure_cannot_prove_a_leak(cuda):
    verdict = cuda(more_env={"STANDIN_LEAK": "20000", "STANDIN_NVML": "foreign"}).verdict
    assert verdict == "inconclusive" and "cannot alone prove a leak" in verdict.findings[0].evidence


def test_a_gpu_that_cannot_be_read_is_not_called_healthy(cuda):
    run = cuda(more_env={"STANDIN_NVML": "lost"}, seconds=6)
    assert run.verdict == "inconclusive" and "GPU is lost" in run.verdict.findings[0].evidence
    assert np.isnan(run.steps["gpu"].iloc[-1])


def test_cuda_never_falls_back_to_the_cpu(cuda, nvml):
    with pytest.raises(kit.InputError, match="would have run on the CPU(.|\n)*is missing"):
        cuda(more_env=nvml)  # a driver, and no CUDA libraries
    with pytest.raises(kit.InputError, match="no usable GPU"):
        cuda(more_env={"STANDIN_NO_DEVICE": "1"})
    with pytest.raises(kit.InputError, match="needs the onnxruntime-gpu package"):
        cuda(python=python_with("onnxruntime"))


def test_cudas_settings_reach_the_provider(cuda):
    settings = {"gpu_mem_limit": 4 * MiB, "arena_extend_strategy": "kSameAsRequested"}
    settings |= {"cudnn_conv_algo_search": "heuristic", "cudnn_conv_use_max_workspace": False}
    assert "reached gpu_mem_limit" in cuda(**RISING, settings=settings).info["end"]["detail"]


@pytest.mark.parametrize("device", ["0", "3"])
def test_the_lines_to_paste_shrink_the_arena_of_the_sessions_own_gpu(device):
    onnxruntime, session = Mock(), Mock()
    session.get_provider_options.return_value = {"CUDAExecutionProvider": {"device_id": device}}
    [remedy] = [each for each in BACKENDS["onnxruntime-cuda"].remedies if each.settings == {"arena_shrinkage": True}]
    exec(remedy.code, {"onnxruntime": onnxruntime, "session": session, "feeds": {}})
    assert onnxruntime.RunOptions().add_run_config_entry.call_args.args[1] == f"gpu:{device}"


def test_both_onnxruntime_packages_draw_a_warning(tmp_path):
    record = tmp_path / "onnxruntime_gpu-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    run = kit.investigate("demo:convnet", backend="onnxruntime", env={"PYTHONPATH": tmp_path}, schedule_only=True)
    assert any("Both onnxruntime and onnxruntime-gpu" in note for note in run.verdict.notes)


# The TensorRT runner, on a strict stand-in.


@pytest.fixture
def tensorrt(nvml):
    def run(target, more_env=None, **options):
        env = nvml | {"PYTHONPATH": str(STANDINS / "python")} | (more_env or {})
        return investigate(target, **{"backend": "tensorrt", "env": env, "seconds": 10, **options})

    return run


def outputs(run):
    return [(output.shape, output.values) for call in run.recording.fingerprint.outputs for output in call]


@pytest.mark.parametrize("model", ["demo:transformer", "demo:keypoints", "shape input"])
def test_tensorrt_computes_what_onnxruntime_does(tensorrt, tmp_path, model):
    options = {"schedule_only": True, "steps": 20}
    if model == "shape input":
        values = [("x", "float32", [1, 1]), ("size", "int64", [2])]
        model = save_model(
            tmp_path / "m.onnx", [("Expand", ["x", "size"], "y")], values, [("y", "float32", ["a", "b"])]
        )
        options["feeds"] = {"size": "2..9"}
    run, reference = tensorrt(model, **options), kit.investigate(model, backend="onnxruntime", **options)
    assert run.steps["outputs"].tolist() == reference.steps["outputs"].tolist() and run.steps["outputs"].nunique() > 5
    for (shape, values), (expected_shape, expected) in zip(outputs(run), outputs(reference), strict=True):
        assert shape == expected_shape and values == approx(expected, abs=1e-4)


TWO_CALLS = """\
import json, sys
import numpy as np
from kit.extensions.gpu.tensorrt import TensorRt, convert

recipe = {"name": "x", "smallest": [1, 3], "usual": [2, 3], "largest": [9, 3]}
model, settings = {"path": sys.argv[1], "inputs": [recipe], "outputs": []}, {"device_id": 0}
runner = TensorRt({**model, "path": convert(model, settings, sys.argv[2])}, settings)
calls = [runner.infer({"x": np.ones((rows, 3))})[0] for rows in (2, 5)]
print(json.dumps([[call.tolist() for call in calls], runner.buffers["x"].size]))
"""


def two_calls(nvml, tmp_path, operator, output, **more_env):
    """The outputs for 2 and 5 rows of three ones, and the bytes of the input's buffer."""
    model = save_model(tmp_path / "m.onnx", [(operator, ["x"], "y")], [("x", "float32", ["n", 3])], [output])
    env = os.environ | nvml | {"PYTHONPATH": f"{STANDINS / 'python'}:{ROOT}"} | more_env
    return json.loads(subprocess.check_output([sys.executable, "-c", TWO_CALLS, model, tmp_path], env=env))


def test_tensorrt_writes_a_shape_output_only_into_this_calls_array(nvml, tmp_path):
    assert two_calls(nvml, tmp_path, "Shape", ("y", "int64", [2]))[0] == [[2, 3], [5, 3]]


@pytest.mark.parametrize(("env", "padded"), [({"STANDIN_VECTOR": "32"}, 32), ({"STANDIN_VECTOR": "2"}, 4), ({}, 3)])
def test_tensorrts_buffers_hold_whole_vectors(nvml, tmp_path, env, padded):
    assert two_calls(nvml, tmp_path, "Relu", ("y", "float32", ["n", 3]), **env)[1] == 5 * padded * 4


@pytest.mark.slow
@pytest.mark.parametrize("callers", [1, 3])
def test_tensorrt_reuses_its_buffers_and_frees_all_that_it_allocates(tensorrt, callers):
    run = tensorrt("demo:transformer", callers=callers, settings={"workspace": MiB, "builder_optimization_level": 1})
    assert run.info["end"]["how"] == "finished"
    assert not any(f.kind == "leak" for f in run.verdict.findings), run.verdict
    torn_down = run.readings.query("after == 'teardown'")
    assert len(torn_down) > 2 and (torn_down["gpu_live"] == 0).all() and (torn_down["gpu"] == 100 * MiB).all()
    assert torn_down["gpu_allocated"].iloc[0] > 20 * MiB
    assert run.steps.query("phase == 'replay'")["gpu_allocated"].nunique() <= 3 * (callers - 1) * 8 + 1


def test_tensorrts_own_count_finds_a_leak_far_below_nvmls_steps(tensorrt):
    run = tensorrt("demo:resizer", {"STANDIN_LEAK": "512"})
    assert finding(run, "leak", resource="gpu", per="step").amount == approx(512, rel=0.02)


def test_an_engine_file_brings_its_own_ranges(tensorrt, home, tmp_path):
    model = dense(tmp_path / "dense.onnx", 3, 1)
    tensorrt(model, shapes="n=5..9", schedule_only=True)
    engine = next(
        path for path in home.glob("converted/*/model.engine") if "[[5, 3], [7, 3], [9, 3]]" in path.read_text()
    )
    run = tensorrt(engine, backend=None, schedule_only=True)
    assert set(run.steps["outputs"]) == {f"{n}x3" for n in range(5, 10)}
    with pytest.raises(kit.InputError, match="only from 5 to 9"):
        tensorrt(engine, shapes="x[0]=10")


def test_tensorrts_failures_are_explained(tensorrt, tmp_path):
    (tmp_path / "old.engine").write_text("from another release")
    values = [("x", "float32", [1])], [("y", "float32", [1])]
    strange = save_model(tmp_path / "m.onnx", [("Strange", ["x"], "y")], *values)
    for target, env, words in [
        ("demo:resizer", {"STANDIN_NO_DEVICE": "1"}, "no usable GPU"),
        ("demo:resizer", {"STANDIN_LARGEST_BLOCK": str(8 * MiB)}, "ran out of memory"),
        (tmp_path / "old.engine", {}, "Give the ONNX file instead"),
        (strange, {}, "No importer registered for op: Strange"),
    ]:
        with pytest.raises(kit.InputError, match=words):
            tensorrt(target, env)


def test_the_builders_cycle(tensorrt):
    path = ROOT / "data" / "workloads" / "tensorrt_builder.py"
    run = tensorrt(
        path, backend=None, has_enough=lambda run: run.verdict != "steady" or run.verdict.horizon["loads"] >= 6
    )
    assert run.verdict == "steady" and run.verdict.horizon["loads"] >= 6


BINDINGS = """\
import inspect, json, re, sys
from cuda.bindings import runtime
import tensorrt_bindings

def parameters(name):
    '''Those of each overload, or None if the name is not there.'''
    thing = runtime if name.startswith("cuda") else tensorrt_bindings
    for part in name.split("."):
        if not hasattr(thing, part):
            return None
        thing = getattr(thing, part)
    if inspect.isfunction(thing):
        return [list(inspect.signature(thing).parameters)]
    heads = re.findall(rf"^(?:\\d\\. )?{part}\\((.*)\\)", thing.__doc__ or "", re.MULTILINE)
    heads = [re.sub(r" = [^,]*", "=", re.sub(r"\\[[^\\]]*\\]", "", head)) for head in heads]
    return [[p.split(":")[0].split()[-1] + "=" * p.endswith("=") for p in head.split(",") if p] for head in heads]

print(json.dumps({name: parameters(name) for name in json.load(sys.stdin)}))
"""
ENTRY_POINTS = (
    "createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL createNvOnnxParser_INTERNAL "
    "createNvOnnxParserRefitter_INTERNAL getBuilderPluginRegistry getPluginRegistry getNvOnnxParserVersion "
    "initLibNvInferPlugins"
)
SURFACE = """\
import inspect, json
import tensorrt
from cuda.bindings import runtime

found = {}
for module in (tensorrt, runtime):
    for name, thing in vars(module).items():
        if name.startswith("cuda" if module is runtime else "") and name[0] != "_" and not inspect.ismodule(thing):
            own = getattr(thing, "__members__", dir(thing)) if inspect.isclass(thing) else ()
            made_by_users = ["__init__"] * (name in ("Logger", "Builder", "Runtime", "OnnxParser"))
            members = {f"{name}.{m}": getattr(thing, m) for m in [*(m for m in own if m[0] != "_"), *made_by_users]}
            for full, member in {name: thing, **members}.items():
                found[full] = list(inspect.signature(member).parameters) if inspect.isfunction(member) else None
print(json.dumps(found))
"""


@pytest.mark.parametrize("package", ["tensorrt-cu12-bindings==10.5.0", "tensorrt-cu13-bindings==11.4.0.106"])
def test_the_stand_in_has_the_real_bindings_names_and_parameters(nvml, tmp_path, package):
    """The real bindings import on empty libraries, and their docstrings hold their signatures."""
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        library(tmp_path, f"lib{name}.so.{package.split('==')[1][:2]}", returning_zero(ENTRY_POINTS.split()))
    env = os.environ | nvml | {"PYTHONPATH": str(STANDINS / "python")}
    ours = json.loads(subprocess.check_output([sys.executable, "-c", SURFACE], env=env))
    command, env = (
        [python_with(package, "cuda-bindings"), "-c", BINDINGS],
        os.environ | {"LD_LIBRARY_PATH": str(tmp_path)},
    )
    real = json.loads(subprocess.check_output(command, input=json.dumps(list(ours)).encode(), env=env))

    def fits(mine, theirs):
        return mine == [name.rstrip("=") for name in theirs[: len(mine)]] and all("=" in n for n in theirs[len(mine) :])

    assert len(ours) > 80
    assert [name for name in ours if real[name] is None] == []
    assert {
        n: real[n] for n, mine in ours.items() if mine is not None and not any(fits(mine, t) for t in real[n])
    } == {}


def test_tensorrts_precision_and_plugins(tensorrt, tmp_path):
    log, model = tmp_path / "log", dense(tmp_path / "m.onnx", 8, 1)
    notes = f'FILE *log = fopen("{log}", "a"); fputs("plugin\\n", log); fclose(log);'
    source = f"#include <stdio.h>\n__attribute__((constructor)) static void start(void) {{ {notes} }}"
    options = {"shapes": "n=1", "steps": 2, "schedule_only": True}
    settings = {"precision": "fp16", "plugins": library(tmp_path, "libplugin.so", source)}
    tensorrt(model, {"STANDIN_TENSORRT": "10.5.0", "STANDIN_LOG": str(log)}, settings=settings, **options)
    assert log.read_text().splitlines() == ["plugin", "set FP16", "plugin"]  # in the builder, and then in the worker
    with pytest.raises(kit.InputError, match="11.4.0 takes its precision from the model"):
        tensorrt(model, settings={"precision": "fp16"}, **options)


def test_an_engine_may_start_with_ultralytics_metadata(tmp_path):
    for start in (b"", (8).to_bytes(4, "little") + b'{"a": 1}'):
        (tmp_path / "m.engine").write_bytes(start + b"ftrt{and the rest}")
        assert TensorRt.engine_in(tmp_path / "m.engine") == b"ftrt{and the rest}"


@pytest.mark.parametrize(("name", "width"), [("BF16", 2), ("FP8", 1)])
def test_the_types_that_numpy_lacks_get_arrays_of_their_width(name, width):
    dtype = TensorRt.numpy_type(None, SimpleNamespace(name=name))
    assert np.asarray([1.5], dtype).nbytes == width and float(np.asarray([1.5], dtype)[0]) == 1.5

"""Makes the runs that the notebooks open, because they are slow. Usage: record.py [quiz] [keypoints] [piper]"""

import importlib.util
import os
import shlex
import sys
from pathlib import Path

import kit
from kit.teaching import demo_model

PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def quiz(folder: Path) -> None:
    for path in sorted(Path("../data/workloads/quiz").glob("*.py")):
        kit.investigate(path, max_memory="512MiB", out=folder / f"{path.stem}.recording", overwrite=True)


def keypoints(folder: Path) -> None:
    for values in ("same", "fresh"):
        options = {"requirements": ["openvino==2024.3.0"], "settings": {"request": "new"}, "values": values}
        kit.investigate("demo:keypoints", out=folder / f"2024.3-{values}.recording", overwrite=True, **options)

    # OpenVINO's wheel has its headers.
    package = Path(importlib.util.find_spec("openvino").origin).parent
    library = next((package / "libs").glob("libopenvino.so.*"))
    os.environ["CXXFLAGS"] = shlex.join(["-std=c++17", f"-I{package / 'include'}"])
    os.environ["LDFLAGS"] = shlex.join([str(library), f"-Wl,-rpath,{library.parent}"])
    os.environ["MODEL"] = str(demo_model("keypoints"))
    for name, env in {"on": {}, "off": {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": 0}}.items():
        out = folder / f"cpp-cache-{name}.recording"
        kit.investigate("../data/workloads/keypoints.cpp", env=env, seconds=30, out=out, overwrite=True)


def piper(folder: Path) -> None:
    traffic = {"backend": "openvino", "shapes": "batch_size=1 phonemes=20..80"}
    tried = kit.remedies(PIPER, **traffic)
    tried.run.save(folder / "before.recording", overwrite=True)
    tried.report(folder / "remedies.md", overwrite=True)
    best = tried.table.iloc[0]
    limit = kit.memory_limit(PIPER, callers=2, settings=best["settings"], env=best["env"], **traffic)
    limit.run.save(folder / "after.recording", overwrite=True)
    (folder / "limit.txt").write_text(f"{limit}\n")


if __name__ == "__main__":
    os.chdir(Path(__file__).parent.parent / "notebooks")  # so that the recorded paths lead somewhere from there
    for make in (quiz, keypoints, piper):
        if make.__name__ in sys.argv or len(sys.argv) == 1:
            make(Path("../data/recordings", make.__name__))

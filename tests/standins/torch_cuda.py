"""Builds stand-ins on which a CUDA 13 build of PyTorch runs its real allocator. No kernel runs.

`python tests/standins/torch_cuda.py FOLDER` prints the variables to set, as for the recordings of the GPU's lesson.
"""

import subprocess
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile

from kit.core.request import Request
from kit.running.process.environments import environment

HERE = Path(__file__).parent
REQUIREMENTS = ["torch==2.14.1", "nvidia-ml-py", "memray"]
RUNTIME = """
int cudaDriverGetVersion(int *number) { return !(*number = 13000); }
int cudaRuntimeGetVersion(int *number) { return cudaDriverGetVersion(number); }
int cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) { *highest = -1; return *lowest = 0; }
"""
DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuCtxGetCurrent(void **context) { return !(*context = context); }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { *is_active = 1; return *flags = 0; }
"""


def stand_ins(folder):
    """The variables with which a worker uses them."""
    python = environment(Request("", requirements=REQUIREMENTS), []).python
    with open(next(Path(python).parent.parent.rglob("libcudart.so.13")), "rb") as real:
        names = {symbol.name for symbol in ELFFile(real).get_section_by_name(".dynsym").iter_symbols()}
    runtime = (HERE / "cudart.c").read_text() + RUNTIME
    others = [name for name in names if name.lstrip("_").startswith("cuda") and f"{name}(" not in runtime]
    runtime += "".join(f"long {name}(void) {{ return 0; }}\n" for name in others)
    (folder / "versions").write_text("libcudart.so.13 { global: *; };")
    sources = {"libnvidia-ml.so.1": (HERE / "nvml.c").read_text(), "libcuda.so.1": DRIVER, "libcudart.so.13": runtime}
    for name, source in sources.items():
        more = ["-Wl,--version-script=versions", "-L.", "-l:libnvidia-ml.so.1"] if "cudart" in name else []
        command = ["cc", "-w", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{name}", "-o", name, *more]
        subprocess.run(command, input=source.encode(), cwd=folder, check=True)
    return {"LD_LIBRARY_PATH": str(folder), "LD_PRELOAD": f"{folder}/libcuda.so.1:{folder}/libcudart.so.13"}


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    print(*(f"{name}={value}" for name, value in stand_ins(Path(sys.argv[1]).absolute()).items()))

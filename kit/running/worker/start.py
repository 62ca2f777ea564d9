"""The worker's entry point, run as a script by an interpreter that need not have the kit installed."""

import importlib
import os
import sys
import types


def main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]

    # Both runtimes report usage when they are imported, and MNN's tools also run pip.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules.update(dict.fromkeys(["openvino_telemetry", "MNN.tools"]))  # type: ignore[arg-type]

    # The kit's folder becomes a package under a private name. Putting its parent on the path instead
    # would expose every package installed beside the kit.
    package = types.ModuleType("_leak_or_cache")
    package.__path__ = [os.path.dirname(os.path.dirname(here))]
    sys.modules[package.__name__] = package
    importlib.import_module("_leak_or_cache.running.worker.serve").serve()


if __name__ == "__main__":
    main()

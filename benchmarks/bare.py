"""A model's steps, with no ledger and no samplers. Usage: bare.py JOB RESULT; writes the seconds of each step."""

from __future__ import annotations

import json
import os
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

from kit.running.worker.workloads import ModelWorkload  # noqa: E402

if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        job = json.load(file)
    workload = ModelWorkload(**job["workload"])
    runner, seconds = workload.setup(), []
    for item in job["items"]:
        feeds = workload.make(item)
        start = time.perf_counter()
        runner.infer(feeds)
        seconds.append(time.perf_counter() - start)
    with open(sys.argv[2], "w") as file:
        json.dump(seconds, file)

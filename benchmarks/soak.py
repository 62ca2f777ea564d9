"""A long bare run, with no ledger and no samplers. Usage: soak.py JOB; prints the true peak of RSS, in bytes."""

from __future__ import annotations

import http.client
import json
import os
import re
import runpy
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def peak_of(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def call(callers: Sequence[Callable[[Any], object]], inputs: Sequence[Any]) -> None:
    """Each caller is a thread that takes the next input, unless there is only one."""
    queue, failures = iter(inputs), []

    def serve(caller: Callable[[Any], object]) -> None:
        try:
            for each in queue:
                caller(each)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=serve, args=(caller,)) for caller in callers[1:]]
    for thread in threads:
        thread.start()
    serve(callers[0])
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]


def model(job: dict[str, Any]) -> int:
    from kit.running.worker.workloads import ModelWorkload

    workload = ModelWorkload(**job["workload"])
    runners = [workload.setup()]
    runners += [workload.for_caller(runners[0]) for _ in range(job["callers"] - 1)]
    call([lambda item, own=each: own.infer(workload.make(item)) for each in runners], job["items"])
    return peak_of(os.getpid())


def workload(job: dict[str, Any]) -> int:
    module = runpy.run_path(job["path"])
    state = module["setup"]()
    call([lambda i: module["step"](state, i)] * job["callers"], range(job["calls"]))
    return peak_of(os.getpid())


def server(job: dict[str, Any]) -> int:
    """The peak of each of its processes, less the pages that they share."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    rows = [json.loads(line) for line in Path(job["path"]).read_text().splitlines()]

    def send(i: int) -> None:
        link, row = http.client.HTTPConnection("127.0.0.1", port), rows[i % len(rows)]
        link.request("POST", row["path"], json.dumps(row["json"]), {"Content-Type": "application/json"})
        assert link.getresponse().status == http.HTTPStatus.OK
        link.close()

    program = subprocess.Popen(
        [word.replace("{port}", str(port)) for word in job["program"]], stderr=subprocess.DEVNULL
    )
    try:
        while not psutil.Process(program.pid).children():
            time.sleep(0.1)
        call([send] * job["callers"], range(job["calls"]))
        processes = [psutil.Process(program.pid), *psutil.Process(program.pid).children()]
        now = [each.memory_full_info() for each in processes]
        counted_twice = sum(each.rss - each.uss for each in now) - max(each.rss - each.uss for each in now)
        return sum(peak_of(each.pid) for each in processes) - counted_twice
    finally:
        program.terminate()
        program.wait()


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    print({"model": model, "workload": workload, "server": server}[job["kind"]](job))

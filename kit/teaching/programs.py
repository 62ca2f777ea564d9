"""Starts and builds the programs that the notebooks look at."""

from __future__ import annotations

import contextlib
import http.client
import importlib.util
import itertools
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from kit.core.saving import PathLike
from kit.running.inputs.files import locate

BETWEEN_REQUESTS = 0.005  # seconds


@contextlib.contextmanager
def under_traffic(app: PathLike) -> Iterator[int]:
    """The id of a server that is kept busy. It takes a port as its argument, and prints the one that it got."""
    with subprocess.Popen([sys.executable, app, "0"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            done = threading.Event()
            traffic = threading.Thread(target=_send_requests, args=(int(server.stdout.readline()), done))
            traffic.start()
            try:
                yield server.pid
            finally:
                done.set()
                traffic.join()
        finally:
            server.kill()


def _send_requests(port: int, done: threading.Event) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for number in itertools.count():
            if done.wait(BETWEEN_REQUESTS):
                return
            connection.request("POST", "/embed", f"query {number}")
            connection.getresponse().read()


@contextlib.contextmanager
def with_openvino(model: str) -> Iterator[None]:
    """Sets the variables with which C++ builds on OpenVINO's wheel, which has its headers, and MODEL."""
    spec = importlib.util.find_spec("openvino")
    assert spec and spec.origin
    package = Path(spec.origin).parent
    library = next((package / "libs").glob("libopenvino.so.*"))
    variables = {
        "CXXFLAGS": shlex.join(["-std=c++17", f"-I{package / 'include'}"]),
        "LDFLAGS": shlex.join([str(library), f"-Wl,-rpath,{library.parent}"]),
        "MODEL": str(locate(model)),
    }
    with mock.patch.dict(os.environ, variables):
        yield

"""The workbench in real JupyterLab, in real Chromium, on loopback. SCREENSHOTS names a folder to keep pictures in."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys

import pytest
from helpers import ROOT, needs, passthrough, wait_for
from playwright.sync_api import expect, sync_playwright

# Every name but our own server's fails to resolve, so the browser cannot call out either.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def lab(folder):
    token, runtime = secrets.token_hex(16), folder / "runtime"
    places = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        f"--port={free_port()}",
        "--allow-root",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    env = os.environ | dict.fromkeys(places, str(runtime)) | {"JUPYTER_TOKEN": token}
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=env)
    try:
        announced = wait_for(lambda: [path for path in runtime.glob("jpserver-*.json") if path.stat().st_size])
        yield f"http://127.0.0.1:{json.loads(announced[0].read_text())['port']}", token
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def page(tmp_path):
    browser = needs(
        next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None), "Chromium"
    )
    shutil.copy(ROOT / "notebooks" / "01_investigate.ipynb", tmp_path)
    expect.set_options(timeout=90_000)
    with lab(tmp_path) as (address, token), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=QUIET).new_page(
            viewport={"width": 1300, "height": 2600}
        )
        page.set_default_timeout(90_000)
        page.goto(f"{address}/lab/tree/01_investigate.ipynb?token={token}")
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        page.wait_for_function(f"{kernel}?.connectionStatus === 'connected' && {kernel}.status === 'idle'")
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        yield page


def test_the_workbench_in_jupyterlab(page, tmp_path):
    alerts = []
    page.on("dialog", lambda dialog: (alerts.append(dialog.message), dialog.dismiss()))
    bench = page.locator(".jp-CodeCell .jp-OutputArea-output").first
    run, stop, figure = (
        bench.get_by_role("button", name="Run"),
        bench.get_by_role("button", name="Stop"),
        bench.locator(".kit-figure"),
    )

    def control(label):
        return bench.locator(".kit-row").filter(has=page.get_by_text(label, exact=True)).locator("input, select").first

    def enter(label, text):
        control(label).fill(text)
        control(label).press("Tab")

    def photograph(name):
        if folder := os.environ.get("SCREENSHOTS"):
            bench.screenshot(path=f"{folder}/{name}.png")

    control("Model").select_option("demo:transformer")
    control("Back end").select_option("openvino")
    control("Schedule").select_option("never-repeating")
    enter("sequence_length", "64..8")
    expect(bench).to_contain_text("is an empty range")
    photograph("error")
    enter("sequence_length", "8..24")
    expect(bench).not_to_contain_text("is an empty range")
    enter("batch_size", "1")
    enter("Seconds, at most", "30")
    run.click()
    expect(bench).to_contain_text("Verdict: bounded-cache")
    page.wait_for_function("document.querySelector('.kit-figure').naturalHeight > 1000")
    expect(figure).to_be_visible()
    photograph("light")
    page.evaluate("window.jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    photograph("dark")

    enter("Seconds, at most", "600")
    run.click()
    expect(bench).to_contain_text("replay,")
    photograph("running")
    stop.click()
    expect(bench).to_contain_text("The run was stopped.")
    expect(bench.locator("select[multiple] option")).to_have_count(2)

    name = "<script>alert(1)</script> <img src=x onerror=alert(2)> $x^2$"
    control("Model").select_option(label="A file, or Hugging Face…")
    enter("Path or address", str(passthrough(tmp_path / "m.onnx", (name, "float32", ["n"]))))
    expect(bench).to_contain_text(f"{name}: random")
    assert not alerts

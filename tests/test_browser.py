"""The workbench in real JupyterLab, in real Chromium, on loopback. SCREENSHOTS names a folder to keep pictures in."""

import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from helpers import PRELUDE, ROOT, needs, passthrough, wait_for
from playwright.sync_api import expect, sync_playwright

import kit
from kit.core.request import Request

pytestmark = pytest.mark.integration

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
    places = (
        "JUPYTER_RUNTIME_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_CONFIG_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
    )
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
    trust = [sys.executable, "-m", "nbformat.sign", "notebooks/01_investigate.ipynb"]  # as `make lab` does
    subprocess.run(trust, cwd=folder, env=env, check=True)
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=env)
    try:
        announced = wait_for(lambda: [path for path in runtime.glob("jpserver-*.json") if path.stat().st_size])
        yield f"http://127.0.0.1:{json.loads(announced[0].read_text())['port']}", token
    finally:
        server.terminate()
        server.wait()


IS_READY = """() => {
    const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
    return kernel?.connectionStatus === 'connected' && kernel.status === 'idle';
}"""


# After a reload, Jupyter's widget manager races two timers of its own, and on a busy machine it loses.
# It gives the kernel 4 s to send all widgets, and then asks for each by itself, which can take minutes.
WAIT_FOR_THE_KERNEL = """
    const later = window.setTimeout;
    window.setTimeout = (then, delay, ...rest) => later(then, /Control comm/.test(then) ? 120_000 : delay, ...rest);
"""
# And an output whose 2 s of waiting end just as the widgets arrive says this, until it is drawn again.
TOO_LATE = "model not found"
DRAW_AGAIN = """() => {
    const cell = jupyterapp.shell.currentWidget.content.widgets.find(cell => cell.model.type === 'code');
    cell.model.outputs.get(0).setData({});
}"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Laid out as a clone is, with JupyterLab at its top, as `make lab` starts it."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "data", folder / "data")
    shutil.copytree(ROOT / "notebooks", folder / "notebooks", ignore=shutil.ignore_patterns("report"))
    return folder


@pytest.fixture(scope="module")
def page(project):
    names = ("chromium", "chromium-browser", "google-chrome")
    browser = needs(next(filter(None, map(shutil.which, names)), None), "Chromium")
    expect.set_options(timeout=120_000)
    with lab(project) as (address, token), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=QUIET).new_page()
        page.set_viewport_size({"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        page.add_init_script(WAIT_FOR_THE_KERNEL)
        page.goto(f"{address}/lab/tree/notebooks/01_investigate.ipynb?token={token}")
        page.wait_for_function(IS_READY)  # or it would take the focus from a notebook that a test opens
        yield page


def execute(page, command, **arguments):
    page.evaluate("async ([id, given]) => { await jupyterapp.commands.execute(id, given) }", [command, arguments])


def photograph(page, part, name):
    folder = os.environ.get("SCREENSHOTS")
    for theme in ("Dark", "Light") if folder else ():
        execute(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        part.screenshot(path=f"{folder}/{name}-{theme.lower()}.png")


class Bench:
    """The workbench, as a user has it."""

    def __init__(self, page):
        self.page = page
        self.cell = page.locator(".jp-NotebookPanel:visible .jp-CodeCell").first
        self.all = self.cell.locator(".jp-OutputArea-output").first
        self.entries = self.all.locator("select[multiple] option")

    def run_the_cell(self):
        self.page.wait_for_function(IS_READY)
        self.cell.locator(".cm-content").click()
        execute(self.page, "notebook:clear-cell-output")
        expect(self.all).to_have_count(0)
        self.page.keyboard.press("Control+Enter")
        expect(self.all).to_contain_text("What do you have?")

    def reload(self):
        """No code is run, so what is shown afterwards is what the kernel kept."""
        execute(self.page, "docmanager:save")
        self.page.reload()
        expect(self.all).to_contain_text(re.compile(f"What do you have|{TOO_LATE}"))
        if TOO_LATE in self.all.inner_text():
            self.page.evaluate(DRAW_AGAIN)

    def row(self, label):
        return self.all.locator(".kit-row:visible").filter(has=self.page.get_by_text(label, exact=True)).first

    def enter(self, label, value):
        control = self.row(label).locator("input, select").first
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=value)
        else:
            control.fill(value)
            control.press("Tab")

    def press(self, name):
        self.all.get_by_role("button", name=re.compile(rf"^\W*{name}")).locator("visible=true").first.click()

    def open(self, section, tab):
        heading = self.all.locator(".jupyter-widget-Collapse-header").filter(has_text=section)
        label = self.all.locator(".lm-TabBar-tabLabel").get_by_text(tab, exact=True)
        if not label.is_visible():
            heading.click()
        label.click()

    def measure(self, button):
        """Returns once the new entry is drawn."""
        count = self.entries.count()
        self.press(button)
        expect(self.entries).to_have_count(count + 1)
        expect(self.all.get_by_role("button", name="Put it back")).to_be_enabled()
        expect(self.all.locator(".kit-details")).to_contain_text("kit.")

    def verdict(self):
        """On a slow machine, a user looks longer."""
        for button in ("Run", "Look longer", "Look longer"):
            self.measure(button)
            kind = self.entries.first.inner_text().split()[1].rstrip(":")
            if kind != "inconclusive":
                break
        return kind

    def save(self, path):
        self.enter("Save or export as", str(path))
        self.press("Save")
        expect(self.all).to_contain_text(f"Saved {path}")
        return path

    def photograph(self, name):
        photograph(self.page, self.all, name)


@pytest.fixture
def bench(page):
    """Each test starts the form afresh, in the kernel that they share."""
    page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
    execute(page, "docmanager:open", path="notebooks/01_investigate.ipynb")
    bench = Bench(page)
    page.wait_for_function(IS_READY)
    bench.cell.locator(".cm-content").fill(f"import kit\n\nkit.workbench(seed={secrets.randbelow(10**6)})")
    bench.run_the_cell()
    return bench


def test_the_code_shown_is_what_runs_after_every_control_is_changed(bench, project, tmp_path):
    bench.press("Show as code")
    bench.enter("Model", "demo:transformer")
    bench.enter("Back end", "onnxruntime")
    bench.enter("sequence_length", "64..8")
    expect(bench.row("sequence_length")).to_contain_text("is an empty range")
    bench.photograph("error")
    bench.enter("sequence_length", "8..24")
    expect(bench.all).not_to_contain_text("is an empty range")
    in_sight = {"batch_size": "1", "Schedule": "cycle", "Seconds, at most": "30", "Find the owner": True}
    on_tabs = {
        "Inputs": {"input_ids": "0..9", "Values": "the same"},
        "Settings": {"enable_mem_pattern": "False", "More settings": "session.disable_prepacking=1"},
        "Run": {
            "Memory cap": "1GiB",
            "Environment variables": "A='b c'",
            "Another Python": sys.executable,
            "Callers at once": "2",
            "Steps in the schedule": "40",
            "Seed": "7",
            "Only the schedule": True,
        },
    }
    for label, value in in_sight.items():
        bench.enter(label, value)
    for tab, values in on_tabs.items():
        bench.open("More options", tab)
        for label, value in values.items():
            bench.enter(label, value)

    def run_and_read_the_code(last_change, name):
        code = bench.all.locator(".kit-code")
        expect(code).to_contain_text(last_change)
        bench.measure("Run")
        ran = kit.load(bench.save(tmp_path / name)).recording.request
        return ran, eval(code.inner_text().removeprefix("run = kit."), {"investigate": Request.of})

    ran, shown = run_and_read_the_code("schedule_only=True", "first.recording")
    bench.photograph("everything")
    assert len(shown.options()) == 15 and shown.env == {"A": "b c"}
    assert ran.but(python=sys.executable, env=shown.env) == shown  # a recording has neither as it was given

    # The three controls that are left take the place of some of those.
    (project / "samples").mkdir()
    np.savez(project / "samples" / "one.npz", x=np.ones(3, "float32"))
    model = passthrough(project / "two.onnx", ("x", "float32", ["n"]), ("y", "float32", ["m"]))
    bench.enter("Model", "A file, or Hugging Face…")
    bench.enter("Path or address", str(model))
    expect(bench.row("m")).to_be_visible()
    bench.enter("Shapes as text", "m=2,5")
    bench.open("More options", "Inputs")
    bench.enter("Real samples", "../samples")
    bench.open("More options", "Run")
    bench.enter("Another Python", "")
    bench.enter("Other releases", "onnxruntime")
    ran, shown = run_and_read_the_code("requirements=", "second.recording")
    assert (shown.shapes, shown.samples, shown.requirements) == ("m=2,5", "../samples", ["onnxruntime"])
    assert ran.but(target=str(model), env=shown.env) == shown


def test_a_reload_and_a_second_run_of_the_cell_lose_nothing(bench):
    bench.enter("What do you have?", "A workload file")
    bench.enter("Workload file", "data/workloads/lost_block.py")
    bench.enter("Seconds, at most", "10")
    assert bench.verdict() == "leak"
    expect(bench.all.get_by_role("button", name="Find the owner")).to_be_enabled()
    bench.photograph("leak")
    count = bench.entries.count()

    bench.enter("Workload file", "data/workloads/quiz/kernels.py")
    bench.enter("Seconds, at most", "6000")
    bench.press("Run")
    expect(bench.all).to_contain_text("replay,")
    expect(bench.all.locator("img[alt*='So far'][alt*='Is it freed again?']")).to_be_in_viewport()
    bench.photograph("running")
    bench.reload()
    expect(bench.entries).to_have_count(count)
    bench.run_the_cell()
    expect(bench.entries).to_have_count(count)
    bench.press("Stop")  # the run in hand is still this workbench's
    expect(bench.entries).to_have_count(count + 1)
    expect(bench.all).to_contain_text("The run was stopped.")


def test_remedies_are_still_there_to_be_saved_after_a_limit(bench, project, tmp_path):
    step = "def setup(): return {}\ndef step(kept, i): kept.setdefault(i % 8, b'k' * 2**20)\n"
    (project / "small.py").write_text(PRELUDE + step)
    bench.enter("What do you have?", "A workload file")
    bench.row("Workload file").get_by_role("button", name="Browse").click()
    listing = bench.row("Workload file").locator("select")
    listing.select_option(label="../")
    listing.select_option(label="small.py")
    expect(bench.row("Workload file").locator("input")).to_have_value("../small.py")
    bench.enter("Seconds, at most", "6")
    bench.open("From verdict to fix", "Remedies")
    bench.measure("Measure")
    expect(bench.all.locator("img[alt*='Memory saved']")).to_be_visible()
    bench.photograph("remedies")
    bench.open("From verdict to fix", "Memory limit")
    bench.measure("Measure")
    expect(bench.all.locator(".kit-details")).to_contain_text("kit.memory_limit")
    bench.photograph("limit")
    bench.all.locator("select[multiple]").select_option(index=1)
    expect(bench.all.locator(".kit-details")).to_contain_text("kit.remedies")
    assert json.loads(bench.save(tmp_path / "remedies.json").read_text())["remedies"]
    assert "Remedies for" in bench.save(tmp_path / "remedies.html").read_text()


def test_a_remedys_button_puts_it_in_the_form(bench):
    bench.enter("Back end", "onnxruntime")
    bench.enter("Shapes as text", "batch_size=1 height=32,384 width=32,384")
    bench.enter("Schedule", "spike")
    bench.open("More options", "Run")
    bench.enter("Steps in the schedule", "40")
    bench.press("Show as code")
    bench.open("From verdict to fix", "Remedies")
    bench.measure("Measure")
    count = bench.entries.count()
    bench.press("Put in the form: ")
    expect(bench.all.locator(".kit-code")).to_contain_text(re.compile("settings=|env="))
    expect(bench.all.get_by_text("The remedy is in the form")).to_be_in_viewport()
    assert bench.entries.count() == count


def test_before_and_after_go_by_the_time_of_the_runs_and_can_be_saved(bench, tmp_path):
    bench.enter("What do you have?", "A recording")
    for later_first in ("../data/recordings/quiz/kernels.recording", ROOT / "tests/samples/version-1.recording"):
        bench.enter("Recording", str(later_first))
        bench.measure("Open")
    bench.all.locator("select[multiple]").select_option(index=[0, 1])
    expect(bench.all).to_contain_text("Before: leak")
    assert "After: one-time" in bench.save(tmp_path / "change.html").read_text()


def test_a_server_and_a_log(bench, project):
    bench.enter("What do you have?", "A server")
    bench.enter("Requests for it", "data/service/nothing.jsonl")
    bench.enter("Server's command", f"{sys.executable} ../data/service/app.py {{port}}")
    expect(bench.row("Requests for it")).to_contain_text(f"{project}/notebooks/data/service/nothing.jsonl does not")
    bench.enter("Requests for it", "data/service/requests.jsonl")
    bench.enter("Seconds, at most", "12")
    assert bench.verdict() == "leak"
    bench.photograph("server")

    rows = [f"{second},{100 + second}" for second in range(600)]
    (project / "bare.csv").write_text("\n".join(["seconds,rss", *rows]))
    bench.enter("What do you have?", "A log of memory")
    bench.enter("Log", "bare.csv")
    bench.press("Read")
    expect(bench.row("Unit")).to_contain_text("Give it with “Unit”")
    bench.enter("Unit", "MiB")
    bench.measure("Read")
    expect(bench.all).to_contain_text("1.00 MiB a second")
    expect(bench.all).not_to_contain_text("Give it with")
    bench.photograph("log")


def test_the_first_press_after_a_correction_counts_and_two_watches_overlay(bench, page):
    bench.enter("What do you have?", "A command")
    bench.enter("Seconds, at most", "2")
    for count, pace in enumerate((1000, 30_000), bench.entries.count() + 1):
        bench.enter("Command", "no-such-program")
        expect(bench.row("Command")).to_contain_text("was not found")
        code = f"import time; kept = [time.sleep(0.005) or bytes({pace}) + b'k' for _ in range(9999)]"
        bench.row("Command").locator("input").fill(f'{sys.executable} -c "{code}"')
        button = bench.all.get_by_role("button", name="Watch")
        button.click(delay=250)  # the field gives its change as the button goes down
        expect(bench.entries).to_have_count(count)
        expect(button).to_be_enabled()
    bench.all.locator("select[multiple]").select_option(index=[0, 1])
    expect(bench.all.locator("img[alt*='RSS rose by between'][alt*='Live bytes rose by']")).to_be_visible()
    bench.photograph("overlay")
    for role in ("textbox", "combobox", "checkbox", "listbox"):
        assert bench.all.get_by_role(role, name=re.compile(r"\w")).count() == bench.all.get_by_role(role).count() > 0


def open_notebook(page, name):
    execute(page, "docmanager:open", path=f"notebooks/{name}.ipynb")
    page.wait_for_function("name => jupyterapp.shell.currentWidget.title.label === name", arg=f"{name}.ipynb")
    page.wait_for_function(IS_READY)
    execute(page, "notebook:clear-all-cell-outputs")
    return page.get_by_role("tabpanel", name=f"{name}.ipynb")


def test_a_loaded_session_is_measured_in_place_and_the_stop_button_keeps_the_result(page):
    notebook = open_notebook(page, "02_in_your_own_notebook")
    for _ in range(4):
        execute(page, "notebook:run-cell-and-select-next")
    expect(notebook).to_contain_text("Held by answers")
    photograph(page, page, "in-place")

    execute(page, "notebook:insert-cell-below")
    notebook.locator(".jp-mod-active .cm-content").fill("kit.investigate(embed, seconds=6000)")
    page.keyboard.press("Control+Enter")
    expect(notebook).to_contain_text("Measuring: replay")
    execute(page, "notebook:interrupt-kernel")
    expect(notebook).to_contain_text("What was measured is kept")
    expect(notebook).not_to_contain_text("Traceback")


def test_the_quiz_keeps_its_question_and_its_score_in_view(page):
    notebook = open_notebook(page, "18_course_quiz")
    execute(page, "notebook:run-all-cells")
    for number in range(1, 9):
        question = notebook.get_by_text(f"Workload {number} of 8")
        if number == 1:
            question.scroll_into_view_if_needed()
        expect(question).to_be_in_viewport()
        expect(notebook.locator("img[alt*='The bug report']")).to_be_in_viewport()
        for name in ("Replay", "New inputs", "Census", "Reload", "leak"):
            notebook.get_by_role("button", name=name, exact=True).click()
        expect(notebook.get_by_text("Verdict:")).to_be_visible()
        if number == 1:
            photograph(page, page, "quiz")
        notebook.get_by_text("Verdict:").scroll_into_view_if_needed()
        notebook.get_by_role("button", name=re.compile("Next workload|How did I do")).click()
    expect(notebook.get_by_text("You had 3 of 8 right")).to_be_in_viewport()
    photograph(page, page, "score")


def test_names_stay_text(bench, page, tmp_path):
    alerts = []
    page.on("dialog", lambda dialog: (alerts.append(dialog.message), dialog.dismiss()))
    name = "<script>alert(1)</script> <img src=x onerror=alert(2)> $x^2$"
    bench.enter("Model", "A file, or Hugging Face…")
    bench.enter("Path or address", str(passthrough(tmp_path / "m.onnx", (name, "float32", ["n"]))))
    expect(bench.all).to_contain_text(f"{name}: random")
    assert not alerts


def test_the_report_opens_from_its_notebooks_link_and_fits_a_phone(page, project):
    open_notebook(page, "03_report")
    for _ in range(4):
        execute(page, "notebook:run-cell-and-select-next")
    page.get_by_role("link", name="the page").click()
    expect(page.frame_locator(".jp-HTMLViewer iframe").locator("body")).to_contain_text("Verdict: leak")

    phone = page.context.browser.new_page(viewport={"width": 375, "height": 700})
    phone.goto(next(project.glob("notebooks/report/*/report.html")).as_uri())
    phone.get_by_text("The other charts").click()
    assert max(phone.evaluate("[...document.images].map(image => image.getBoundingClientRect().right)")) <= 375
    phone.wait_for_function("[...document.images].every(image => image.complete && image.width > 0)")
    assert min(phone.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")) > 0.85
    assert phone.evaluate("document.documentElement.scrollWidth") <= 375
    if folder := os.environ.get("SCREENSHOTS"):
        phone.screenshot(path=f"{folder}/phone.png", full_page=True)
        phone.set_viewport_size({"width": 1100, "height": 700})
        phone.screenshot(path=f"{folder}/page.png", full_page=True)

"""The fields that do not depend on a model or a back end, with their words."""

from __future__ import annotations

from collections.abc import Iterable

from .. import cache
from ..inputs.schedules import SCHEDULES
from ..runners import BACKENDS
from ..runners.base import Setting
from ..targets.model import ModelFile
from ..targets.native import NativeFile
from ..wording import CONTROLS
from .answers import MORE_SETTINGS, TARGETS, Key, Source
from .fields import Field, PathField

UNSET = "(default)"
USUAL_SCHEDULE = "random"


def choices(words: Iterable[str]) -> list[tuple[str, str]]:
    return [(word, word) for word in words]


def target_fields() -> dict[Key, Field]:
    model = "model.onnx, or a Hugging Face address"
    fields = {
        Source.MODEL: PathField("Path or address", model, ModelFile.suffixes),
        Source.WORKLOAD: PathField("Workload file", "workload.py, .c or .cpp", (".py", *NativeFile.suffixes)),
        Source.SERVER: PathField("Requests for it", "requests.jsonl, or client.py", (".jsonl", ".py")),
        Source.COMMAND: Field.text("Command", "./program --flag", "It is run as it is, with no shell"),
        Source.PROCESS: Field.text(CONTROLS["pid"], "of a process that is running already"),
        Source.LOG: PathField("Log", "memory.csv", ()),
        Source.RECORDING: PathField("Recording", "run.recording", (".recording",), lambda: cache.folder("recordings")),
    }
    return {TARGETS[source]: field for source, field in fields.items()}


def option_fields() -> dict[Key, Field]:
    def text(option: str, placeholder: str, hint: str = "") -> tuple[str, Field]:
        return option, Field.text(CONTROLS[option], placeholder, hint)

    def switch(option: str, hint: str) -> tuple[str, Field]:
        return option, Field.switch(CONTROLS[option], hint)

    schedules = choices(name for name in SCHEDULES if name not in ("trace", USUAL_SCHEDULE))
    date_orders = [("as the log shows", ""), *choices(["day-first", "month-first"])]
    fields = [
        ("backend", Field.menu("Back end", choices(BACKENDS))),
        ("schedule", Field.menu("Schedule", [(USUAL_SCHEDULE, ""), *schedules])),
        ("values", Field.menu("Values", [("fresh for each input", ""), ("the same", "same")])),
        ("samples", Field.text("Real samples", "a folder of images or .npz files")),
        ("seed", Field.text("Seed", "0")),
        ("dates", Field.menu(CONTROLS["dates"], date_orders)),
        text("shapes", "a whole SPEC, or the path of a CSV trace", "Replaces the ranges above"),
        text("program", "uvicorn app:app --port {port}", "The kit starts it, on a free {port}"),
        text("url", "http://127.0.0.1:8000", "Unless the command has {port}"),
        text("step_on", "a regular expression", "Otherwise amounts are by the second"),
        text("column", "if the log has several"),
        text("unit", "such as MiB, if the log does not say"),
        text("time_unit", "s, ms or step, if the log does not say"),
        text("given", "such as 2GiB", "To learn when it would be reached"),
        text("seconds", "as it needs"),
        text("max_memory", "such as 2GiB"),
        text("env", "NAME=VALUE NAME=VALUE"),
        text("requirements", "such as openvino==2024.3.0"),
        text("python", "the path of an environment"),
        text("callers", "1"),
        text("steps", "as many as fit"),
        switch("census", "Short pauses of a running process, to find lost blocks"),
        switch("owner", "Who allocated what grew"),
        switch("schedule_only", "Memory and latency, with no verdict"),
    ]
    more_settings = Field.text("More settings", "KEY=VALUE KEY=VALUE", "Any other that the runtime takes")
    return {Key(option): field for option, field in fields} | {MORE_SETTINGS: more_settings}


def setting_field(name: str, setting: Setting) -> Field:
    unset = UNSET if setting.default is None else f"{setting.default} {UNSET}"
    if setting.values in (int, str):
        return Field.text(name, unset, setting.about)
    words = setting.values if isinstance(setting.values, tuple) else ("True", "False")
    return Field.menu(name, [(unset, ""), *choices(words)], setting.about)

"""The fields that do not depend on a model or a back end, with their words."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from kit.core.errors import InputError
from kit.core.options import OPTIONS
from kit.core.run import load
from kit.core.runners import BACKENDS, model_suffixes
from kit.core.runners.base import Setting
from kit.running import cache
from kit.running.inputs.schedules import SCHEDULES
from kit.running.targets.native import NativeFile

from .answers import MORE_SETTINGS, SHOWN, TARGETS, Key, Source
from .entries import short_name
from .fields import Field, PathField

UNSET = "(default)"
USUAL_SCHEDULE = "random"


def choices(words: Iterable[str]) -> list[tuple[str, str]]:
    return [(word, word) for word in words]


def target_fields() -> dict[Key, Field]:
    model = "model.onnx, or a Hugging Face address"
    fields = {
        Source.MODEL: PathField("Path or address", model, model_suffixes()),
        Source.WORKLOAD: PathField("Workload file", "workload.py, .c or .cpp", (".py", *NativeFile.suffixes)),
        Source.SERVER: PathField("Requests for it", "requests.jsonl, or client.py", (".jsonl", ".py")),
        Source.COMMAND: Field.text("Command", "./program --flag", "It is run as it is, with no shell"),
        Source.PROCESS: Field.text(OPTIONS["pid"].label, OPTIONS["pid"].about),
        Source.LOG: PathField("Log", "memory.csv", ()),
        Source.RECORDING: PathField(
            "Recording", "run.recording", (".recording",), lambda: cache.folder("recordings"), _about
        ),
    }
    return {TARGETS[source]: field for source, field in fields.items()}


def _about(recording: Path) -> str:
    try:
        run = load(recording)
    except InputError:
        return recording.name
    return f"{short_name(run.recording.request.target)}: {run.verdict.title} ({recording.name})"


def option_fields() -> dict[Key, Field]:
    menus = {
        "backend": choices(BACKENDS),
        "schedule": [
            (USUAL_SCHEDULE, ""),
            *choices(name for name in SCHEDULES if name not in ("trace", USUAL_SCHEDULE)),
        ],
        "values": [("fresh for each input", ""), ("the same", "same")],
        "dates": [("as the log shows", ""), *choices(["day-first", "month-first"])],
    }
    fields = {MORE_SETTINGS: Field.text("More settings", "KEY=VALUE KEY=VALUE", "Any other that the runtime takes")}
    for name in {name for names in SHOWN.values() for name in names}:
        option = OPTIONS[name]
        hint = option.about[0].upper() + option.about[1:]
        if name in menus:
            fields[Key(name)] = Field.menu(option.label, menus[name])
        elif option.kind is bool:
            fields[Key(name)] = Field.switch(option.label, hint)
        else:
            fields[Key(name)] = Field.text(option.label, option.example and f"such as {option.example}", hint)
    return fields


def setting_field(name: str, setting: Setting) -> Field:
    unset = UNSET if setting.default is None else f"{setting.default} {UNSET}"
    if setting.values in (int, str):
        return Field.text(name, unset, setting.about)
    words = setting.values if isinstance(setting.values, tuple) else ("True", "False")
    return Field.menu(name, [(unset, ""), *choices(words)], setting.about)

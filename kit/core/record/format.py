"""Records as lines of JSON, and back. This is the only module that sees a recording's raw JSON.

Entries, keys and columns that it does not know come from a later release, and are passed over.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from kit.core.request import Request

from .entries import (
    Census,
    Containers,
    End,
    Entry,
    Exit,
    Fingerprint,
    GpuStatus,
    Items,
    Largest,
    Note,
    Owner,
    PhaseEnd,
    ProcessStart,
    Reading,
    Steps,
)
from .gauges import BY_KEY, GPU, RSS, Figures, Gauge
from .header import Header, Machine, ModelFacts, PlanFacts
from .words import Mark, Outcome, Phase

FORMAT, VERSION = "leak-or-cache", 1
TRIMMED = "trimmed_"  # before a gauge's key
CHOSEN_SIZES = "chosen_sizes"  # a key of the plan
OLD_CHOSEN = " was chosen, as no sizes were given for it."  # how a guess ended in releases that lack that key
LARGEST_FIGURE = 2**63  # no counter is wider, and sums of larger numbers could overflow

TYPES: dict[str, type[Entry]] = {
    "process": ProcessStart,
    "steps": Steps,
    "reading": Reading,
    "phase": PhaseEnd,
    "census": Census,
    "containers": Containers,
    "largest": Largest,
    "exit": Exit,
    "items": Items,
    "gpu": GpuStatus,
    "fingerprint": Fingerprint,
    "owner": Owner,
    "note": Note,
    "end": End,
}
NAMES = {kind: name for name, kind in TYPES.items()}
# What JSON of the wrong form can raise on its way into a record.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, msgspec.MsgspecError)

Json = dict[str, Any]


class LaterVersion(Exception):
    """Its argument is the version of the format."""


def header_line(header: Header) -> bytes:
    data = header_json(header)
    if header.plan.model:
        data["plan"][CHOSEN_SIZES] = header.plan.model.chosen_sizes
    return _line({"format": FORMAT, "version": VERSION, **data})


def entry_line(entry: Entry) -> bytes:
    return _line({"type": NAMES[type(entry)], **entry_json(entry)})


def _line(data: Json) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"


def header_json(header: Header) -> Json:
    """As `run.info` shows it. Only the file has the chosen sizes, so that an old recording's info stays the same."""
    plan = _as_json(header.plan)
    model = plan.pop("model") or {}
    model.pop(CHOSEN_SIZES, None)
    if plan["count"] is None:
        del plan["count"]
    plan |= {key: value for key, value in model.items() if value is not None}
    return {
        "kit": header.kit,
        "created": header.created,
        "request": {"target": header.request.target, **header.request.options()},
        "plan": plan,
        "machine": _as_json(header.machine),
        **({"screened": True} if header.is_screened else {}),
    }


def entry_json(entry: Entry) -> Json:
    if isinstance(entry, Steps):
        return {"phase": entry.phase, "columns": _columns_json(entry)}
    if isinstance(entry, Reading):
        return {"phase": entry.phase.value, "after": entry.after.value, "time": entry.time, **_figures_json(entry)}
    return _as_json(entry)


def _as_json(record: Any) -> Json:
    """In plain dicts, lists and strings."""
    return dict(json.loads(json.dumps(dataclasses.asdict(record))))


def _figures_json(reading: Reading) -> Json:
    figures = {gauge.key: value for gauge, value in reading.figures.items()}
    return figures | {TRIMMED + gauge.key: value for gauge, value in reading.trimmed.items()}


def _columns_json(steps: Steps) -> Json:
    columns: Json = {"input": steps.inputs, "nanoseconds": steps.nanoseconds}
    columns |= {gauge.key: values for gauge, values in steps.figures.items()}
    if steps.shapes:
        columns["shape"] = steps.shapes
    if steps.outputs:
        columns["outputs"] = steps.outputs
    return columns


def parse_header(line: bytes) -> Header:
    """Raises one of MALFORMED, or LaterVersion."""
    raw = json.loads(line)
    version = int(raw["version"])
    if raw["format"] != FORMAT or version < 1:
        raise ValueError("another format")
    if version > VERSION:
        raise LaterVersion(version)

    known = {option.name for option in dataclasses.fields(Request)}
    request = Request.of(**{name: value for name, value in raw["request"].items() if name in known})
    plan = msgspec.convert(raw["plan"] | {"model": None}, PlanFacts)
    if "backend" in raw["plan"]:
        plan = dataclasses.replace(plan, model=_parse_model(raw["plan"]))
    return Header(
        kit=msgspec.convert(raw.get("kit"), str | None),
        created=msgspec.convert(raw.get("created"), str | None),
        request=request,
        plan=plan,
        machine=msgspec.convert(raw["machine"], Machine),
        later_options=tuple(name for name in raw["request"] if name not in known),
        is_screened=raw.get("screened") is True,
    )


def _parse_model(raw: Json) -> ModelFacts:
    model = msgspec.convert(raw, ModelFacts)
    if CHOSEN_SIZES in raw:
        return model
    chosen = [guess.removesuffix(OLD_CHOSEN) for guess in model.guesses if guess.endswith(OLD_CHOSEN)]
    return dataclasses.replace(model, chosen_sizes=chosen)


def parse_entry(line: bytes) -> Entry | None:
    """None if there is nothing in it that this release can use. Raises one of MALFORMED."""
    raw = json.loads(line)
    kind = TYPES.get(raw["type"])
    if kind is None:
        return None
    if kind is Steps:
        return _parse_steps(raw)
    if kind is Reading:
        return _parse_reading(raw)
    entry: Entry = msgspec.convert(raw, kind)
    if isinstance(entry, End) and entry.how == Outcome.FINISHED:
        return dataclasses.replace(entry, complete=True)
    return entry


def _parse_steps(raw: Json) -> Steps:
    columns = raw["columns"]
    inputs = msgspec.convert(columns["input"], list[int])

    def column(name: str, kind: Any) -> Any:
        values = msgspec.convert(columns[name], kind)
        if len(values) != len(inputs):
            raise ValueError("columns differ in length")
        return values

    def text(name: str) -> Sequence[str] | None:
        if columns.get(name) is None:
            return None
        return list(column(name, list[str]))

    nanoseconds = column("nanoseconds", list[float])
    if not _is_figure(sum(nanoseconds)) or not _is_figure(max(map(abs, inputs), default=0)):
        raise ValueError("a step lacks its input or its time")
    measured = [name for name in columns if name in BY_KEY and columns[name] is not None]
    figures = {BY_KEY[name]: column(name, list[float | None]) for name in measured}
    return Steps(Phase(raw["phase"]), inputs, nanoseconds, figures, text("shape"), text("outputs"))


def _parse_reading(raw: Json) -> Reading | None:
    if not _is_figure(raw["time"]):
        raise ValueError("a reading lacks its time")
    figures = by_gauge(raw)
    is_of_a_gpus_log = raw["phase"] == Phase.LOG and GPU in figures
    if RSS not in figures and not is_of_a_gpus_log:
        return None
    trimmed = by_gauge({key.removeprefix(TRIMMED): raw[key] for key in raw if key.startswith(TRIMMED)})
    return Reading(Phase(raw["phase"]), Mark(raw["after"]), raw["time"], figures, trimmed)


def by_gauge(values: Mapping[str, Any]) -> Figures:
    """The values that are figures of a known gauge. Anything else was not measured."""
    figures: dict[Gauge, float] = {}
    for key, value in values.items():
        if key in BY_KEY and _is_figure(value):
            figures[BY_KEY[key]] = value
    return figures


def _is_figure(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < LARGEST_FIGURE

"""Prometheus's answer to a range query."""

from __future__ import annotations

import re
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from kit.core.errors import InputError

from .headings import names_memory, names_something_else
from .sizes import unit_of_heading
from .source import Dialect, Series, Source
from .times import LARGEST_SECONDS

PROMETHEUS = Dialect("Prometheus", decimal=".")
JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{])')
WAY_OUT = "Save the whole answer of /api/v1/query_range, or use a table of times and sizes."
# The text of a warning may name a server, so it is not recorded.
WARNED = 'Prometheus warned that its answer may be incomplete or wrong. See "warnings" in the file.'

Seconds = Annotated[float, msgspec.Meta(ge=0, le=LARGEST_SECONDS)]


class Result(msgspec.Struct):
    metric: dict[str, str] = {}
    values: list[tuple[Seconds, float]] = []


class Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class Answer(msgspec.Struct):
    data: Data | None = None
    error: str = ""
    warnings: list[str] = []


def recognises(text: str) -> bool:
    return JSON_START.match(text) is not None


def read(text: str) -> Source:
    try:
        answer = msgspec.json.decode(text, type=Answer)
        results = _results(answer)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"It looks like JSON, but not like Prometheus's ({error}). {WAY_OUT}") from None
    if not results:
        raise InputError("Prometheus found no series. Check the query and its range of time.")

    # The labels that all series share would only make the names longer.
    shared = set.intersection(*(set(result.metric.items()) for result in results))
    series = []
    for result in results:
        metric = result.metric.get("__name__", "value")
        labels = [pair for pair in result.metric.items() if pair not in shared and pair[0] != "__name__"]
        name = metric
        if labels:
            name += "{" + ",".join(f'{label}="{value}"' for label, value in labels) + "}"
        seconds, sizes = np.array(result.values).reshape(-1, 2).T
        is_memory = names_memory(metric) or unit_of_heading(metric) or "__name__" not in result.metric
        is_usual = bool(is_memory) and not names_something_else(metric)
        series.append(Series(name, metric, seconds, pd.Series(sizes), np.arange(len(seconds)), is_usual))
    return Source(PROMETHEUS, series, [WARNED] if answer.warnings else [])


def _results(answer: Answer) -> list[Result]:
    if answer.error:
        raise InputError(f"Prometheus answered with an error: {answer.error!r}. Mend the query.")
    if answer.data is None or answer.data.result_type != "matrix":
        raise InputError(f"It is JSON, but holds no range of values from Prometheus. {WAY_OUT}")
    return msgspec.json.decode(answer.data.result, type=list[Result], strict=False)  # each value is a string

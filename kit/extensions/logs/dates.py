"""Dates and clock times, as seconds. Each spelling is given its format here, and pandas does the rest.

It is not left to guess the format, since it then changes the order of day and month from row to row.
"""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from kit.core.errors import InputError
from kit.core.wording import option
from kit.running.tables.spellings import AS_SPELT, Spelling, spellings

DAY_FIRST, MONTH_FIRST = ORDERS = ("day-first", "month-first")
YEAR_FIRST = "year-first"  # in two digits, which is never taken for granted
MEANINGS = {DAY_FIRST: "dmy", MONTH_FIRST: "mdy", YEAR_FIRST: "ymd"}  # of the three numbers in 01/02/03
HOUR, DAY = 3600, 86_400
LONGEST_CELL = 80  # characters; a date with the names of its day, month and zone fits
LONGEST_SETBACK = 2 * HOUR  # summer time sets a clock back by less
MONTHS_THAT_NEED_A_YEAR = ({"feb", "mar"}, {"dec", "jan"})  # or the days between them are unknown, or their order is
ROWS_TRIED = 5000  # in each order of day and month

# These match spellings, in which each digit is a 9. A group of one letter has the name of its code in a format.
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
MONTH = r"(?P<b>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
CLOCK = r"(?P<H>9{1,3}):(?P<M>99)(?::(?P<S>99)(?:[.,](?P<f>9{1,9}))?)? ?(?P<p>[ap]m)?"
ZONE = r" ?(?P<zone>z|[a-z]{3,5})? ?(?:(?P<z>[-+]99(?::?99)?)(?: \(?[a-z ]+\)?)?)?"
THEN_CLOCK = rf"(?:(?:t|_|,? +| at | - ){CLOCK}{ZONE})?"
FORMS = [
    re.compile(rf"\s*['\[]?{WEEKDAY}{form}\]?\s*", re.IGNORECASE | re.ASCII)
    for form in (
        rf"(?P<Y>9999)[-/.](?P<m>99?)[-/.](?P<d>99?){THEN_CLOCK}",
        rf"(?P<Y>9999)(?P<m>99)(?P<d>99)[t_-](?P<H>99)(?P<M>99)(?P<S>99){ZONE}",
        rf"(?P<first>99?)(?P<mark>[-/.])(?P<middle>99?)[-/.](?:(?P<Y>9999)|(?P<last>99)){THEN_CLOCK}",
        rf"(?P<d>99?)(?:st|nd|rd|th|\.)?[- /]{MONTH}[- /,]+(?:(?P<Y>9999)|(?P<y>99)){THEN_CLOCK}",
        rf"(?P<Y>9999)[- /]{MONTH}[- /](?P<d>99?){THEN_CLOCK}",
        rf"{MONTH} +(?P<d>99?)(?:st|nd|rd|th)?,? (?P<Y>9999){THEN_CLOCK}",
        rf"{MONTH} +(?P<d>99?) {CLOCK}{ZONE}(?: (?P<Y>9999))?",  # as `date` and syslog write it
        rf"{CLOCK}{ZONE}",
    )
]


class Form:
    """The parts of a date or a clock time."""

    def __init__(self, match: re.Match[str]) -> None:
        self._match = match
        self.parts = {name: text.lower() for name, text in match.groupdict().items() if text}
        self.has_date, self.has_clock = bool(self.parts.keys() & {"d", "first"}), "H" in self.parts
        self.has_year = bool(self.parts.keys() & {"Y", "y", "last"})
        self.zone = self.parts.get("zone", "")
        if "z" in self.parts or self.zone in ("z", "gmt"):
            self.zone = "utc"

    def seconds(self, cells: pd.Series, order: str) -> np.ndarray:
        if not self.has_date and "S" in self.parts and not self.parts.keys() & {"p", "z"}:  # it may pass 24 hours
            clocks = cells.str.slice(self._match.start("H"), max(self._match.end("S"), self._match.end("f")))
            return pd.to_timedelta(clocks.str.replace(",", "."), errors="coerce").dt.total_seconds().to_numpy()
        codes = dict(
            zip(("first", "middle", "last"), MEANINGS[order], strict=True), H="I" if "p" in self.parts else "H"
        )
        pattern = self._match.string
        for name in sorted(self.parts.keys() - {"zone", "mark"}, key=self._match.start, reverse=True):
            start, end = self._match.span(name)
            pattern = f"{pattern[:start]}%{codes.get(name, name)}{pattern[end:]}"
        if self.has_date and not self.has_year:
            cells, pattern = cells + " 2000", pattern + " %Y"  # a leap year
        times = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True, cache=False)
        seconds = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        return seconds if self.has_date else seconds % DAY


def form_of(cell: str) -> Form | None:
    matches = (form.fullmatch(cell.translate(AS_SPELT)) for form in FORMS if len(cell) <= LONGEST_CELL)
    return next(map(Form, filter(None, matches)), None)


def is_stamp(cell: str) -> bool:
    return form_of(cell) is not None


def read_dates(texts: pd.Series, heading: str, order: str | None, usual_order: str | None) -> np.ndarray:
    """Seconds, or NaN for a cell with no digit. `order` is the user's, and `usual_order` the tool's."""
    parts = _parts(texts, heading)
    order = order or _order_of(parts, usual_order)
    seconds = np.full(len(texts), np.nan)
    for spelling, form in parts:
        seconds[spelling.rows] = form.seconds(spelling.cells, order)
        for cell in spelling.cells[np.isnan(seconds[spelling.rows])]:
            raise InputError(
                f"{cell!r} is not a date or a time, if all rows are in one order. "
                f"Mend that row, or check {option('dates', DAY_FIRST)} and {option('dates', MONTH_FIRST)}."
            )
        if not (form.has_date or form.parts.keys() & {"S", "p"} or "h:mm" in heading.lower()):
            raise InputError(
                f"{heading} holds {spelling.example}, which could be hours and minutes, or minutes and seconds. "
                'Write all three, or name the column "time (hh:mm)".'
            )
    if parts and not parts[0][1].has_date:
        return _across_midnight(seconds, heading)
    return seconds


def _parts(texts: pd.Series, heading: str) -> list[tuple[Spelling, Form]]:
    parts = []
    for spelling in spellings(texts):
        if form := form_of(spelling.text):
            parts.append((spelling, form))
        elif "9" in spelling.text:
            raise InputError(f"{heading} holds {spelling.example}, which is not a time. Mend or remove that row.")
    examples = list({(form.has_date, form.has_year, form.zone): each.example for each, form in parts}.values())
    if len(examples) > 1:
        raise InputError(
            f"{heading} holds times that cannot be compared, such as {examples[0]} and {examples[1]}. "
            "Write them all alike, as in 2025-03-31T14:00:00+02:00."
        )
    months = {form.parts.get("b") for _, form in parts if not form.has_year}
    if any(pair <= months for pair in MONTHS_THAT_NEED_A_YEAR):
        raise InputError(f"Dates such as {examples[0]} need their year to be compared. Add it.")
    return parts


def _order_of(parts: list[tuple[Spelling, Form]], usual: str | None) -> str:
    unordered = [form for _, form in parts if "first" in form.parts]
    if not unordered:
        return DAY_FIRST
    if all(form.parts["mark"] == "." for form in unordered):  # no country writes month.day.year
        usual = DAY_FIRST

    def tried(order: str) -> np.ndarray:
        return np.concatenate(
            [form.seconds(each.cells[:: len(each.rows) // ROWS_TRIED + 1], order) for each, form in parts]
        )

    valid = {order: seconds for order in ORDERS if np.isfinite(seconds := tried(order)).all()}
    if not valid:
        return DAY_FIRST
    order = usual if usual in valid else next(iter(valid))
    # Only the time between rows matters, so a log of one day needs no answer.
    is_unclear = usual not in valid and any(np.ptp(valid[order] - other) >= 1 for other in valid.values())
    if all("last" in form.parts for form in unordered):  # 25/03/14 and 25/03/15 are more likely a day apart than a year
        is_unclear |= np.ptp(tried(YEAR_FIRST)) < np.ptp(valid[order]) - 1
    if is_unclear:
        raise InputError(
            f"The order of the date in {parts[0][0].example} is unclear. Give {option('dates', DAY_FIRST)} or "
            f"{option('dates', MONTH_FIRST)}. A year that comes first needs four digits.",
            option="dates",
        )
    return order


def _across_midnight(seconds: np.ndarray, heading: str) -> np.ndarray:
    rows = np.flatnonzero(np.isfinite(seconds))
    steps = np.diff(seconds[rows])
    if seconds[rows].max() > DAY:  # a stopwatch
        return seconds
    short_steps = steps[abs(steps) < DAY / 2]
    if (short_steps < 0).sum() > (short_steps > 0).sum():  # the newest row comes first
        rows = rows[::-1]
        steps = -steps[::-1]
    is_new_day = steps < -DAY / 2
    if (steps[~is_new_day] < -LONGEST_SETBACK).any():
        raise InputError(f"{heading} goes back by hours, and has no dates to tell the days apart. Add the dates.")
    seconds[rows[1:]] += DAY * np.cumsum(is_new_day)
    return seconds

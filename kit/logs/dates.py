"""Dates and clock times, as seconds."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .spellings import ALL_NINES, Spelling, spellings

DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
ORDERS = (DAY_FIRST, MONTH_FIRST)

HOUR = 3600
DAY = 24 * HOUR
LONGEST_CELL = 80  # characters; a date with the names of its day, month and zone fits
LONGEST_SETBACK = 2 * HOUR  # summer time sets a clock back by less
SOME_LEAP_YEAR = 2000  # stands in for a missing year
# Without the year, the days between these months are unknown, or their order is.
MONTHS_THAT_NEED_A_YEAR = ({2, 3}, {12, 1})
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]

# All patterns here are for spellings, in which each digit is a 9.
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
NAME = rf"(?P<name>{'|'.join(MONTHS)})[a-z]*\.?"
CLOCK = r"(?P<hour>9{1,3}):(?P<minute>99)(?::(?P<second>99)(?:[.,](?P<fraction>9{1,9}))?)? ?(?P<half>[ap]\.?m\.?)?"
ZONE = r" ?(?P<zone>z|[a-z]{3,5})? ?(?:(?P<sign>[-+])(?P<zone_hour>99?):?(?P<zone_minute>99)?(?: \(?[a-z ]+\)?)?)?"
THEN_CLOCK = rf"(?:(?:t|_|,? +| at | - ){CLOCK}{ZONE})?"
FORMS = [
    re.compile(rf"\s*['\[]?{WEEKDAY}{form}\]?\s*", re.IGNORECASE)
    for form in (
        rf"(?P<year>9999)[-/.](?P<month>99?)[-/.](?P<day>99?){THEN_CLOCK}",
        rf"(?P<year>9999)(?P<month>99)(?P<day>99)[t_-](?P<hour>99)(?P<minute>99)(?P<second>99){ZONE}",
        rf"(?P<first>99?)(?P<mark>[-/.])(?P<middle>99?)[-/.](?P<year>9999|99){THEN_CLOCK}",
        rf"(?P<day>99?)(?:st|nd|rd|th|\.)?[- /]{NAME}[- /,]+(?P<year>9999|99){THEN_CLOCK}",
        rf"(?P<year>9999)[- /]{NAME}[- /](?P<day>99?){THEN_CLOCK}",
        rf"{NAME} +(?P<day>99?)(?:st|nd|rd|th)?,? (?P<year>9999){THEN_CLOCK}",
        rf"{NAME} +(?P<day>99?) {CLOCK}{ZONE}(?: (?P<year>9999))?",  # as `date` and syslog write it
        rf"{CLOCK}{ZONE}",
    )
]


@dataclass(frozen=True)
class Stamps:
    """The cells of a column that have one spelling."""

    spelling: Spelling
    match: re.Match[str]

    def text(self, group: str) -> str:
        return (self.match.groupdict().get(group) or "").lower()

    def number(self, group: str) -> np.ndarray:
        if not self.text(group):
            return np.zeros(len(self.spelling.rows))
        return self.spelling.number(self.match.span(group))

    def has_date(self) -> bool:
        return bool(self.text("day") or self.text("first"))

    def zone(self) -> str:
        """Stamps can be compared if this is the same for them."""
        if self.text("sign") or self.text("zone") in ("z", "utc", "gmt"):
            return "utc"
        return self.text("zone")


def form_of(cell: str) -> Stamps | None:
    """The parts of one cell, if it is a date or a clock time."""
    spelling = next(spellings([cell]))
    match = _match(spelling.text)
    if match is None:
        return None
    return Stamps(spelling, match)


def is_stamp(cell: str) -> bool:
    return _match(" ".join(cell.translate(ALL_NINES).split())) is not None


def read_dates(texts: list[str], heading: str, order: str | None, usual_order: str | None) -> np.ndarray:
    """Seconds, or NaN for a cell with no digit. `order` is the user's, and `usual_order` the tool's."""
    parts = _parts(texts, heading)
    seconds = np.full(len(texts), np.nan)
    for part in parts:
        seconds[part.spelling.rows] = _time_of_day(part, texts)
    if not parts:
        return seconds
    if parts[0].has_date():
        return seconds + DAY * _days_of_column(parts, texts, order, usual_order)
    for part in parts:
        if not part.text("second") and not part.text("half") and "h:mm" not in heading.lower():
            raise InputError(
                f"{heading} holds {part.spelling.example}, which could be hours and minutes, or minutes and seconds. "
                'Write all three, or name the column "time (hh:mm)".'
            )
    return _across_midnight(seconds, heading)


def _match(text: str) -> re.Match[str] | None:
    if len(text) > LONGEST_CELL:
        return None
    for form in FORMS:
        match = form.fullmatch(text)
        if match and match[0].isascii():
            return match
    return None


def _parts(texts: list[str], heading: str) -> list[Stamps]:
    parts: list[Stamps] = []
    for spelling in spellings(texts):
        if "9" not in spelling.text:
            continue
        match = _match(spelling.text)
        if match is None:
            raise InputError(f"{heading} holds {spelling.example}, which is not a time. Mend or remove that row.")
        parts.append(Stamps(spelling, match))
    kinds = {(part.has_date(), bool(part.text("year")), part.zone()): part.spelling.example for part in parts}
    if len(kinds) > 1:
        raise InputError(
            f"{heading} holds times that cannot be compared, such as {' and '.join(list(kinds.values())[:2])}. "
            "Write them all alike, as in 2025-03-31T14:00:00+02:00."
        )
    return parts


def _time_of_day(part: Stamps, texts: list[str]) -> np.ndarray:
    hour = part.number("hour")
    minute = part.number("minute")
    second = part.number("second")
    is_wrong = (minute > 59) | (second > 60)  # 60 is a leap second
    if part.has_date():
        is_wrong |= hour > 24
    if part.text("half"):
        is_wrong |= hour > 12
        hour = hour % 12 + 12 * part.text("half").startswith("p")
    if is_wrong.any():
        cell = texts[part.spelling.rows[is_wrong][0]]
        raise InputError(f"{cell!r} is not a time of day. Mend or remove that row.")

    seconds = hour * HOUR + minute * 60 + second
    if part.text("fraction"):
        seconds += part.number("fraction") / 10 ** len(part.text("fraction"))
    if part.text("sign"):
        ahead = part.number("zone_hour") * HOUR + part.number("zone_minute") * 60
        seconds -= ahead * int(part.text("sign") + "1")
    return seconds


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


def _days_of_column(parts: list[Stamps], texts: list[str], order: str | None, usual_order: str | None) -> np.ndarray:
    _require_year_if_needed(parts)
    unordered = [part for part in parts if part.text("first")]
    orders: tuple[str, ...] = ORDERS
    if order or not unordered:
        orders = (order or DAY_FIRST,)
    dated = np.concatenate([part.spelling.rows for part in parts])
    readings = {name: _days(parts, len(texts), name) for name in orders}
    valid = {name: days for name, days in readings.items() if np.isfinite(days[dated]).all()}
    if not valid:
        failures = [f"{texts[dated[np.isnan(days[dated])][0]]!r}" for days in readings.values()]
        raise InputError(
            f"{' or '.join(dict.fromkeys(failures))} is not a date, if all rows are in one order. "
            f"Mend that row, or check --dates {DAY_FIRST} and --dates {MONTH_FIRST}.",
            option="dates",
        )
    if order or not unordered:
        return valid[orders[0]]

    if all(part.text("mark") == "." for part in unordered):  # no country writes month.day.year
        usual_order = DAY_FIRST
    if usual_order in valid:
        valid = {usual_order: valid[usual_order]}
    days, *others = valid.values()
    # Only the time between rows matters, so a log of one day needs no answer.
    is_unclear = any(np.ptp((days - other)[dated]) > 0 for other in others)
    if is_unclear or _may_start_with_year(unordered, days):
        raise InputError(
            f"The order of the date in {unordered[0].spelling.example} is unclear. Give --dates {DAY_FIRST} or "
            f"--dates {MONTH_FIRST}. A year that comes first needs four digits.",
            option="dates",
        )
    return days


def _require_year_if_needed(parts: list[Stamps]) -> None:
    months = {MONTHS.index(part.text("name")) + 1 for part in parts if not part.text("year")}
    if any(pair <= months for pair in MONTHS_THAT_NEED_A_YEAR):
        raise InputError(f"Dates such as {parts[0].spelling.example} need their year to be compared. Add it.")


def _may_start_with_year(parts: list[Stamps], days: np.ndarray) -> bool:
    """25/03/14 and 25/03/15 are a year apart if the day comes first, but more likely a day."""
    if any(len(part.text("year")) > 2 for part in parts):
        return False
    other = [_since_1970(2000 + part.number("first"), part.number("middle"), part.number("year")) for part in parts]
    return bool(np.ptp(np.concatenate(other)) < np.nanmax(days) - np.nanmin(days))


def _days(parts: list[Stamps], count: int, order: str) -> np.ndarray:
    days = np.full(count, np.nan)
    for part in parts:
        year = part.number("year")
        if len(part.text("year")) < 4:
            year += SOME_LEAP_YEAR
        if part.text("first"):
            day, month = part.number("first"), part.number("middle")
            if order == MONTH_FIRST:
                day, month = month, day
        else:
            day, month = part.number("day"), part.number("month")
        if part.text("name"):
            month += MONTHS.index(part.text("name")) + 1
        days[part.spelling.rows] = _since_1970(year, month, day)
    return days


def _since_1970(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Days, or NaN for a date that no calendar has."""
    months = ((year - 1970) * 12 + month - 1).astype(int)
    earliest = months.min()
    first_days = np.arange(earliest, months.max() + 2).astype("datetime64[M]").astype("datetime64[D]").astype(int)
    months -= earliest
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= np.diff(first_days)[months])
    return np.where(exists, first_days[months] + day - 1, np.nan)

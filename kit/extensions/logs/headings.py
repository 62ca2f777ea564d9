"""What the name of a column says about it."""

from __future__ import annotations

import re

# The labels of a Prometheus series, and the host and the instance of a perfmon counter, may hold any word.
LABELS = re.compile(r"\{.*\}|^\\\\[^\\]*|\([^\\]*\)(?=\\)")
BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
WORD = re.compile(r"[^\W_]+|%")
CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{3})(?=[A-Z][a-z]{2})")

SECONDS_IN = {
    **dict.fromkeys(["ns", "nanos", "nanoseconds"], 1e-9),
    **dict.fromkeys(["us", "µs", "μs", "usec", "micros", "microseconds"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
}
STEP = "step"  # as a unit of time, for a log that counts
TIME_UNITS = ("ms", "s", "min", "h", "d", STEP)
COUNT = re.compile(
    r"(iter\w*|steps?|loops?|rounds?|requests?|frames?|batch|calls?|samples?|runs?|i|n)( (id|no|num\w*))?"
)
TIME_WORDS = {"time", "timestamp", "date", "datetime", "elapsed", "uptime", "runtime", "epoch", "unix", "unixtime"}
SHORT_TIME_WORDS = {"t", "ts", "clock", "seconds", "secs", "minutes", "hours", "days"}
WORDS_BESIDE_TIME = {"in", "since", "start", "utc", "local", "wall", "stamp", "relative", "sample", "run", "monotonic"}

MEMORY = re.compile(
    r"\b(v?mem\w*|\w*mem(ory)?|\w*rss|rss\w*|pss|uss|vsz|vms|res|v?ram|\w*heap\w*|resident|working set|swap|fb used)\b"
)
NOT_MEMORY_IN_USE = re.compile(
    r"%|\b(percent|pct|util\w*|total mem\w*"
    r"|faults?|latency|count|threads|handles|io|read|write|written|sent|recv|received|rx|tx|disk|net|network)\b"
)
FALLS_OR_STAYS = re.compile(
    r"\b((mem)?free(mem\w*)?|(mem)?avail\w*|unused|remaining|headroom|limits?|capacity|mem\w* ?total|totalmem\w*)\b"
)
# What `ps` and `top` call their columns. Beside these, TIME is the time that the processor has spent.
OF_PS = {"PID", "PPID", "RSS", "RSZ", "VSZ", "RES", "VIRT", "%MEM", "%CPU", "CMD", "COMMAND", "ELAPSED"}
RATE = re.compile(r"/\s*s(ec)?\b|\bi?rate\(", re.IGNORECASE)
GPU = re.compile(r"\b(gpu\d*|vram|cuda\d*|dcgm|nvidia|nvml)\b")


def words(text: str) -> list[str]:
    """The same for `Elapsed Time`, `elapsed_time` and `elapsedTime`."""
    return WORD.findall(CAMEL_HUMP.sub(" ", text).lower())


def without_labels(heading: str) -> str:
    return LABELS.sub("", heading)


def names_time(heading: str) -> bool:
    """True for `Elapsed time (ms)`. False for `cpu_time` and `latency_ms`, which time something else."""
    named = set(words(BRACKETED.sub(" ", heading)))
    others = named - TIME_WORDS - SHORT_TIME_WORDS
    return others != named and others <= WORDS_BESIDE_TIME | set(SECONDS_IN)


def names_a_count(heading: str) -> bool:
    return COUNT.fullmatch(_phrase(heading)) is not None


def time_unit(heading: str) -> str:
    units = [word for word in words(heading) if word in SECONDS_IN]
    if len(units) == 1:
        return units[0]
    return ""


def names_memory(heading: str) -> bool:
    return MEMORY.search(_phrase(heading)) is not None


def names_something_else(heading: str) -> bool:
    """A share, a rate, or a size that does not rise with a leak, such as the free memory."""
    phrase = _phrase(heading)
    if phrase == "cpu" or RATE.search(without_labels(heading)):
        return True
    return NOT_MEMORY_IN_USE.search(phrase) is not None or cannot_show_a_leak(heading)


def cannot_show_a_leak(heading: str) -> bool:
    """Free memory falls as a leak grows, and a limit stays."""
    phrase = _phrase(heading)
    is_a_difference = re.search(r"\s-\s*\w*_", without_labels(heading))  # a query, such as of the total less the free
    return FALLS_OR_STAYS.search(phrase) is not None and not is_a_difference


def names_processor_time(heading: str, others: list[str]) -> bool:
    if heading in ("TIME", "TIME+") and OF_PS.intersection(others):
        return True
    return bool({"cpu", "cputime", "utime", "stime"}.intersection(words(heading)))


def names_gpu(heading: str) -> bool:
    return GPU.search(_phrase(heading)) is not None


def _phrase(heading: str) -> str:
    return " ".join(words(without_labels(heading)))

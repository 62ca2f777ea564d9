"""Memory logs of other tools are read right, or refused with the way out."""

import contextlib
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from kit import InputError
from kit.core.units import GiB, KiB, MiB
from kit.extensions import logs

pytestmark = pytest.mark.filterwarnings("error")

SAMPLES = Path(__file__).parent / "logs"
PIDSTAT = (
    "Linux 6.1.0 (example) \t03/31/25 \t_x86_64_\t(2 CPU)\n\n# Time UID PID minflt/s majflt/s VSZ RSS %MEM Command\n"
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log"

    def read_content(content, **options):
        if isinstance(content, str):
            content = content.encode()
        path.write_bytes(content)
        return logs.read(path, **options)

    return read_content


def with_times(*times, heading="time"):
    return f"{heading};rss (B)\n" + "".join(f"{time};100\n" for time in times)


def with_sizes(*sizes, heading="rss"):
    return f"seconds;{heading}\n" + "".join(f"{second};{size}\n" for second, size in enumerate(sizes))


def pidstat(*rows):
    return PIDSTAT + "".join(f"{time} 0 {pid} 0,00 0,00 9000 {rss} 0,10 {name}\n" for time, pid, rss, name in rows)


# The file, --column, the format, the count of readings, and the last time and size.
READINGS = [
    ("mprof.dat", None, "mprof", 8, 7.0221, 36.515625 * MiB),
    ("mprof-children.dat", "20096", "mprof", 8, 7.1263, 9.28125 * MiB),
    ("psrecord.txt", None, "psrecord", 7, 6.048, 36.578 * MiB),
    ("psrecord.txt", "virtual", "psrecord", 7, 6.048, 40.164 * MiB),
    ("psrecord.csv", None, "psrecord", 6, 5.014818, 34.57421875 * MiB),
    ("pidstat-plain.txt", None, "pidstat", 4, 3, 29852 * KiB),
    ("pidstat-two-processes.txt", "python", "pidstat", 3, 2, 25756 * KiB),
    ("pidstat-two-processes.txt", "vsz 19356", "pidstat", 3, 2, 2920 * KiB),
    ("pidstat-epoch-human.txt", None, "pidstat", 3, 2, 25.2 * MiB),
    ("pidstat-german.txt", None, "pidstat", 3, 2, 20.4 * MiB),
    ("pidstat-threads.txt", None, "pidstat", 2, 1, 21660 * KiB),
    ("pidstat-twelve-hours.txt", None, "pidstat", 2, 1, 16788 * KiB),
    ("nvidia-smi.csv", "index 1", "nvidia-smi", 3, 15, 2060 * MiB),
    ("nvidia-smi-apps.csv", None, "nvidia-smi", 4, 15, 850 * MiB),
    ("perfmon.csv", None, "perfmon", 3, 45, 103 * MiB),
    ("grafana-formatted.csv", "api", "Grafana", 4, 90, 1.5 * GiB),
    ("grafana-raw.csv", None, "Grafana", 4, 90, 103 * MiB),
    ("prometheus.json", "api", "Prometheus", 2, 30, 102 * MiB),
    ("table.csv", None, "a table", 5, 360_000, 1400.25 * MiB),
]


@pytest.mark.parametrize(("name", "column", "tool", "count", "seconds", "size"), READINGS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_a_sample(read, name, column, tool, count, seconds, size, encoding, newline):
    content = (SAMPLES / name).read_text().replace("\n", newline).encode(encoding)
    log = read(content, column=column)
    assert (log.format, len(log.seconds), log.is_gpu) == (tool, count, tool == "nvidia-smi")
    assert (log.seconds[-1], log.bytes[-1]) == approx((seconds, size))
    assert np.array_equal(read(content, column=log.column).bytes, log.bytes)


def test_grafanas_series_in_rows():
    log = logs.read(SAMPLES / "grafana-rows.csv", "api", "MiB")
    assert (list(log.seconds), list(log.bytes / MiB)) == ([0, 120], [100, 102])
    assert "left out 1 row with no time or no value" in " ".join(log.notes)


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("mprof-children.dat", "MEM.*CHLD 20096"),
        ("pidstat-two-processes.txt", "19355.*19356"),
        ("nvidia-smi.csv", "index 0.*index 1"),
        ("grafana-formatted.csv", "api.*worker"),
        ("prometheus.json", "api.*worker"),
    ],
)
def test_several_series_are_offered(name, choices):
    with pytest.raises(InputError, match=f"`column`.*{choices}"):
        logs.read(SAMPLES / name)


@pytest.mark.parametrize(
    ("times", "seconds"),
    [
        (["2025-10-26T02:59:00+02:00", "2025-10-26T02:01:00+01:00", "2025-10-26T01:02:00Z"], 180),
        (["2025-03-31", "2025-04-01 00:00:01,5"], 86401.5),
        (["20250331T140000", "20250331T140100"], 60),
        (["03/04/2025 10:00", "03/04/2025 10:01"], 60),
        (["01.02.2025 10:00", "02.02.2025 10:00"], 86400),
        (["Mon Mar 31 23:59:59 UTC 2025", "Tue Apr  1 00:00:01 UTC 2025"], 2),
        (["Feb 28 23:59:59", "Feb 29 00:00:01"], 2),
        (["30 Sept 2025 23:59", "1 October 2025 00:01"], 120),
        (["11:59:59 PM", "12:00:01 AM", "12:00:01 PM"], 43202),
        (["00:00:10", "00:00:00", "23:59:50"], 20),
        (["0:00:00", "20:00:00", "40:00:00"], 144_000),
        (["1743429600", "1743429600,5"], 0.5),
        (["1743429600000000000", "1743429601000000000", "Average"], 1),
        (["0 s", "2 min"], 120),
    ],
)
def test_times(read, times, seconds):
    assert read(with_times(*times)).seconds[-1] == approx(seconds)


@pytest.mark.parametrize(
    ("content", "options", "sizes"),
    [
        (with_sizes("1.024", "1.024,5"), {"unit": "KiB"}, [1024 * KiB, 1024.5 * KiB]),
        (with_sizes("1,024", "0,125"), {"unit": "KiB"}, [1.024 * KiB, 128]),
        (with_sizes("999", "1,024", heading="bytes"), {}, [999, 1024]),
        (with_sizes("1\u202f024", "1'025", "1,5E+03"), {"unit": "B"}, [1024, 1025, 1500]),
        (with_sizes("900 kB", "1.5 MB", "2G"), {}, [9e5, 1.5e6, 2 * GiB]),
        (with_sizes(1, heading="rss_mb"), {}, [1e6]),
        (with_sizes(1, heading="rss_mb"), {"unit": "MiB"}, [MiB]),
        (with_sizes(1, heading="memoryKiB"), {}, [KiB]),
        ("2025-03-31 14:00:00,5\n2025-03-31 14:00:01,6\n", {"unit": "B"}, [5, 6]),
        ("time rss\n2025-03-31 14:00:00 5 MiB\n2025-03-31 14:00:01 6 MiB\n", {}, [5 * MiB, 6 * MiB]),
        ("date time bytes\n2025-03-31 14:00:00 5\n2025-03-31 14:00:01 6\n", {}, [5, 6]),
        ("seconds cpu bytes threads\n0 1 5 9\n1 6 9\n2 1 7 9\n", {}, [5, 7]),
        ("Soak test\n\nseconds,bytes\n2,7\n# restarted\n1,5\nseconds,bytes\n1,6\n", {}, [6, 7]),
        ("epoch,elapsed_s,rss_bytes,limit_bytes\n1,0,5,9\n2,9,6,9\n", {}, [5, 6]),
        ("seconds,card,bytes\n0,a,1\n0,b,5\n1,a,2\n1,b,6\n", {"column": "card a"}, [1, 2]),
        ("seconds,bytes\n0,1000\n1,1001\n2,10", {}, [1000, 1001]),
        ("started,seconds,bytes\n2025-03-31 14:00,0,5\n2025-03-31 14:00,1,6\n", {}, [5, 6]),
        ("seconds,host,KiB\n0,192.168.100.101,1.125\n", {}, [1152]),
        ("seconds,pod,bytes\n0,api,5\n1,api ,6\n", {}, [5, 6]),
        ("seconds,bytes\n0,1000\n1,1001", {}, [1000, 1001]),
        ("CMDLINE a\nMEM 1.0 1743429600.0\nMEM 2.0 17434", {}, [MiB]),
    ],
)
def test_sizes(read, content, options, sizes):
    assert list(read(content, **options).bytes) == approx(sizes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_times("01/02/2025", "02/02/2025"), "dates='day-first' or dates='month-first'"),
        (with_times("25/03/14", "25/03/15"), "year that comes first"),
        (with_times("13/02/2025", "02/13/2025"), "not a date"),
        (with_times("2025-02-28", "2025-02-30"), "'2025-02-30' is not a date"),
        (with_times("2025-03-31 10:00Z", "2025-03-31 11:00"), "cannot be compared"),
        (with_times("Dec 31 23:00:00", "Jan  1 01:00:00"), "need their year"),
        (with_times("10:00", "10:05"), "minutes and seconds"),
        (with_times("12:59:58", "12:59:59", "01:00:00"), "Add the dates"),
        (with_times(0, 1), "unit of time"),
        (with_times(0, 1, 2, 3, 0, 1, 2, heading="seconds"), "several runs"),
        (with_times(0, 1, heading="latency_ms"), "No time was found"),
        (with_sizes(1, 2), "`unit`"),
        (with_sizes(1, 2, heading="memory_bytes / 1024"), "`unit`"),
        (with_sizes("1.024", "1.025", heading="MiB"), "decimals or thousands"),
        (with_sizes("1.5", "1,5", heading="MiB"), "mixes decimal marks"),
        (with_sizes(1, "oops", heading="bytes"), "'oops'"),
        (with_sizes(1, -1, heading="bytes"), "no amount of memory"),
        (with_sizes("5%", "6%"), "not a size"),
        (with_sizes(1, 2, heading="free memory (MiB)"), "`column`"),
        ("seconds,mem_total_mb,used\n0,9,1\n", "`column`"),
        ("seconds,bytes\n0,1\n1,1,5\n2,2\n", "more cells than the header"),
        ("seconds,bytes\n0,1,5\n1,1,5\n2,2,5\n", "more cells than the header"),
        ("timestamp, memory.used [MiB]\n14:00:00.100, 1\n14:00:00.103, 9\n14:00:05.100, 1\n", "Add index"),
        ("memory.used [MiB], memory.total [MiB]\n1 MiB, 9 MiB\n", "No time was found"),
        ('{"status": "error", "error": "bad step"}', "bad step"),
        ('{"data": {"resultType": "vector", "result": []}}', "query_range"),
        ('{"data": {"resultType": "matrix", "result": [', "truncated"),
        (PIDSTAT, "no readings"),
        ("", "no rows"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("options", [{"column": "heap"}, {"unit": "pages"}, {"dates": "european"}])
def test_a_wrong_option_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options.values()))):
        logs.read(SAMPLES / "table.csv", **options)


def test_a_file_above_the_limit_is_refused(tmp_path):
    with open(tmp_path / "log", "wb") as file:
        file.truncate(logs.LARGEST_FILE + 1)
    with pytest.raises(InputError, match="limit of 256 MiB"):
        logs.read(tmp_path / "log")


def test_restarts_come_from_the_log_and_not_from_the_values(read):
    log = read(pidstat(("23:59:58", 7, 900, "a"), ("23:59:59", 7, 100, "a"), ("00:00:01", 8, 200, "a")))
    assert (list(log.seconds), log.restarts) == ([0, 1, 3], [2])
    assert read("CMDLINE a\nMEM 9 100\nMEM 1 101\nCMDLINE a\nMEM 2 105\n").restarts == [2]


def test_processes_that_overlap_or_run_other_programs_are_no_restarts(read):
    for second in [("10:00:00", 8, 200, "a"), ("10:00:01", 8, 200, "b")]:
        with pytest.raises(InputError, match="`column`"):
            read(pidstat(("10:00:00", 7, 900, "a"), second))


def test_only_the_name_of_the_memory_says_that_it_is_a_gpus(read):
    assert read(with_sizes(1, heading="gpu_memory_bytes")).is_gpu
    assert not read(with_sizes(1, heading='rss_bytes{node="gpu-1"}')).is_gpu


DATE_FORMATS = ["%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p"]
DATE_FORMATS += ["%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%a, %d %B %Y %H:%M:%S +0530", "%d-%b-%y %H:%M:%S"]


@settings(max_examples=60)
@given(
    start=st.datetimes(datetime(2001, 1, 1), datetime(2060, 1, 1)),
    rows=st.dictionaries(st.integers(0, 10**7), st.integers(0, 10**9), min_size=1, max_size=8),
    dates=st.sampled_from(DATE_FORMATS),
    delimiter=st.sampled_from(",;\t| "),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ",")]),
)
def test_a_table_comes_back_as_it_was_written(read, start, rows, dates, delimiter, marks):
    lines = [f'"time"{delimiter}"rss (KiB)"']
    for second, hundredths in rows.items():
        size = f"{hundredths / 100:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]})
        lines.append(f'"{start + timedelta(seconds=second):{dates}}"{delimiter}"{size}"')
    order = "month-first" if dates.startswith("%m") else "day-first"
    log = read("\n".join(lines) + "\n", dates=order)
    assert list(log.seconds) == [second - min(rows) for second in sorted(rows)]
    assert list(log.bytes) == approx([rows[second] / 100 * KiB for second in sorted(rows)])


@pytest.mark.parametrize("name", ["mprof.dat", "psrecord.csv", "nvidia-smi-apps.csv", "table.csv", "grafana-raw.csv"])
def test_a_cut_in_the_last_line_gives_no_false_reading(read, name):
    content = (SAMPLES / name).read_bytes()
    whole = read(content)
    for end in range(content.rindex(b"\n", 0, -1), len(content)):
        log = read(content[:end])
        assert list(log.bytes) == list(whole.bytes[: len(log.bytes)])


PIECES = [bytes([byte]) for byte in b',;\t \n"#.:-/09\0\xff'] + [b"", b"1e999", b"NaN", b"9" * 30, b" PM", b"True"]


@st.composite
def damaged_samples(draw):
    content = draw(st.sampled_from(sorted(SAMPLES.iterdir()))).read_bytes()
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(content)))
        content = content[:start] + draw(st.sampled_from(PIECES)) + content[start + draw(st.integers(0, 12)) :]
    return content


@pytest.mark.parametrize("contents", [st.binary(), damaged_samples()], ids=["any bytes", "damaged samples"])
@settings(max_examples=80)
@given(data=st.data(), column=st.sampled_from([None, None, "api", "1"]), unit=st.sampled_from([None, "MiB"]))
def test_any_file_gives_a_log_or_an_input_error(read, contents, data, column, unit):
    with contextlib.suppress(InputError):
        log = read(data.draw(contents), column=column, unit=unit)
        assert len(log.seconds) == len(log.bytes) >= 1
        assert log.seconds[0] == 0 and (np.diff(log.seconds) > 0).all()
        assert np.isfinite(log.bytes).all() and (log.bytes >= 0).all()


def prometheus_of(name):
    result = f'{{"metric": {{"__name__": "{name}"}}, "values": [[1700000000, "8"], [1700000005, "7"]]}}'
    return f'{{"data": {{"resultType": "matrix", "result": [{result}]}}}}'


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("12:00:00 RAM 9/64MB APE 174\n12:00:01 RAM 10/64MB APE 174\n", {"unit": "MB"}, "known to be memory"),
        (with_sizes(1, 2, heading="temperature"), {"unit": "MB"}, "known to be memory"),
        (prometheus_of("node_cpu_scaling_frequency_hertz"), {"unit": "B"}, "known to be memory"),
        (prometheus_of("node_memory_MemAvailable_bytes"), {}, "known to be memory"),
        (prometheus_of("node_memory_MemAvailable_bytes"), {"column": "available"}, "no leak would make it rise"),
        (with_sizes(9, 8, heading="memory.free [MiB]"), {"column": "free"}, "no leak would make it rise"),
        ("PID TIME RSS\n42 00:00:01 500\n42 00:00:02 600\n", {"unit": "KiB"}, "processor's time"),
        ("PID TIME+ RES\n42 0:01.50 500\n42 0:02.50 600\n", {"unit": "KiB"}, "processor's time"),
        (with_times("00:00:01", "00:00:02", heading="cpu_time"), {}, "processor's time"),
    ],
)
def test_nothing_is_taken_for_memory_or_a_clock_by_a_guess(read, content, options, words):
    with pytest.raises(InputError, match=words):
        read(content, **options)


def test_ps_is_read_by_its_elapsed_time(read):
    log = read("PID TIME ELAPSED RSS\n42 00:00:01 01:00:00 500\n42 00:00:02 01:01:00 600\n", unit="KiB")
    assert (log.seconds.tolist(), log.bytes.tolist()) == ([0, 60], [500 * KiB, 600 * KiB])


DOCKER = "\x1b[2J\x1b[HCONTAINER ID   NAME   CPU %   MEM USAGE / LIMIT   MEM %\n"
DOCKER += "0123456789ab   api   4.00%   {} / 2GiB   9%\n"
KUBECTL = "NAMESPACE   NAME   CPU(cores)   MEMORY(bytes)\nprod   api-1   12m   {}\nprod   db-1   3m   9Mi\n"
TOP = (
    "top - 23:59:5{} up 1 day,  1 user\nMiB Mem :   7951.1 total,   6000.0 free\n\n"
    "    PID USER      PR  NI    VIRT    RES    SHR S  %CPU  %MEM     TIME+ COMMAND\n"
    "     42 me        20   0 2345678 {}  12345 S   0.0   6.3   0:01.00 python app\n"
    "      1 root      20   0    1000    900    800 S   0.0   0.0   0:00.10 init\n"
)
DATE = "Sun Mar 15 10:00:0{} UTC 2026\n"
TEGRA = "RAM {}/62841MB (lfb 9x4MB) SWAP 0/31420MB (cached 0MB) APE 174\n"


@pytest.mark.parametrize(
    ("content", "options", "apart", "sizes"),
    [
        (DOCKER.format("900MiB") + DOCKER.format("1.5GiB"), {}, "1 step", [900, 1536]),
        (DOCKER.format("900MiB") + DOCKER.format("1.5GiB"), {"time_unit": "s"}, "1 s", [900, 1536]),
        (DATE.format(0) + DOCKER.format("9MiB") + DATE.format(5) + DOCKER.format("10MiB"), {}, "5 s", [9, 10]),
        (
            DATE.format(0) + KUBECTL.format("500Mi") + DATE.format(5) + KUBECTL.format("2Gi"),
            {"column": "api"},
            "5 s",
            [500, 2048],
        ),
        (TOP.format(0, 512000) + TOP.format(3, "1.5g"), {"column": "python"}, "3 s", [500, 1536]),
        (f"03-04-2025 10:00:00 {TEGRA.format(900)}03-04-2025 10:00:02 {TEGRA.format(902)}", {}, "2 s", [900, 902]),
        (TEGRA.format(900) + TEGRA.format(902), {}, "1 step", [900, 902]),
        ("loading\niter 100: loss 0.3, rss=512.5 MiB\niter 200: loss 0.2, rss=600 MiB\n", {}, "100 step", [512.5, 600]),
        ("iteration,rss_MiB\n0,1300\n10,1404\n", {}, "10 step", [1300, 1404]),
        ("time,rss_MiB\n0,1300\n10,1404\n", {"time_unit": "min"}, "600 s", [1300, 1404]),
    ],
)
def test_what_tools_and_loops_print(read, content, options, apart, sizes):
    log = read(content, **options)
    assert f"{log.seconds[1]:g} {'step' if log.counts_steps else 's'}" == apart and (log.bytes / MiB).tolist() == sizes


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("step {k} params=440 MiB rss={size} MiB", None),
        ("step {k} frames: 3 MiB, state=ok{k} usedmem {size} MiB, 5 tokens", None),
        ("step {k} free memory: 9 MiB, memory used: {size} MiB", None),
        ("step {k} GPU memory: 9 MiB, CPU memory: {size} MiB", "cpu"),
        ("step {k} heap=9 MiB\nstep {k} rss={size} MiB", "rss"),
        ("step {k} before rss=9 MiB after rss={size} MiB", "rss #2"),
    ],
)
def test_each_size_on_a_loops_line_is_a_series_of_its_own(read, line, column):
    content = "".join(line.format(k=k, size=500 + k) + "\n" for k in range(3))
    assert (read(content, column=column).bytes / MiB).tolist() == [500, 501, 502]
    if column:
        with pytest.raises(InputError, match="unclear which series"):
            read(content)


@pytest.mark.parametrize(
    ("cells", "resolution"),
    [(["3.0g", "3.0g"], 102.4), (["3 GiB", "3.25 GiB"], 10.24), (["512.5", "513"], 0.1), (["2.25 MiB", "3.2g"], 102.4)],
)
def test_the_resolution_is_what_the_last_digit_stands_for(read, cells, resolution):
    log = read("seconds,rss (MiB)\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells)))
    assert log.resolution[-1] / MiB == pytest.approx(resolution)

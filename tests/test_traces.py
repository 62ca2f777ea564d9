"""CSV traces, as people and spreadsheets save them."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import InputError
from kit.running.inputs import traces

PLAIN = "batch_size,sequence_length\n1,128\n4,16\n1,128\n"
SAVED = {
    "plain": PLAIN.encode(),
    "semicolons": PLAIN.replace(",", ";").encode(),
    "tabs": PLAIN.replace(",", "\t").encode(),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": PLAIN.encode("utf-16-le"),
    "CRLF": PLAIN.replace("\n", "\r\n").encode(),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "letter case": PLAIN.replace("batch_size,sequence_length", "Batch Size,SEQUENCE_LENGTH").encode(),
    "spaces": PLAIN.replace(",", " , ").encode(),
    "empty rows": ("\n" + PLAIN.replace("\n", "\n\n,\n")).encode(),
    "title": ("Traffic by batch_size, Monday\n\n" + PLAIN).encode(),
    "title that is a name": ("batch_size\n" + PLAIN).encode(),
    "Excel's hint": ("sep=;\n" + PLAIN.replace(",", ";")).encode(),
    "extra columns": 'who,batch_size,note,sequence_length\nZoë,1,"a, b",128\nx,4,,16\ny,1,"two\nlines",128\n'.encode(
        "cp1252"
    ),
    "decimals": PLAIN.replace("128", "128.0").encode(),
    "decimal commas": PLAIN.replace(",", ";").replace("128", "128,0").encode(),
    "exponents": PLAIN.replace("128", "1.28E+02").encode(),
    "quotes": b'"batch_size","sequence_length"\n"1","128"\n"4","16"\n"1","128"',
    "a label that looks like a comment": b"id,batch_size,sequence_length\n# 1,1,128\n# 2,4,16\n# 3,1,128\n",
    "padding": PLAIN.encode() + bytes(200),
    "comments": PLAIN.replace("4,16", "# lunch\n4,16").encode(),
}


def read(folder, content):
    path = folder / "trace.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    axis, _ = traces.read_trace(path, ["batch_size", "sequence_length"])
    return [dict(zip(axis.names, row, strict=True)) for row in axis.rows]


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_schedule(tmp_path, form):
    rows = [(row["batch_size"], row["sequence_length"]) for row in read(tmp_path, SAVED[form])]
    assert rows == [(1, 128), (4, 16), (1, 128)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PLAIN + "2,12.5\n", "row 5, sequence_length holds '12.5'"),
        (PLAIN + "2,1.024\n", "row 5.*decimals or thousands"),
        (PLAIN + "2,1,024\n", "Row 5 has more cells"),
        (PLAIN + "2,\n", "row 5, sequence_length is empty"),
        (PLAIN + "-2,8\n", "row 5, batch_size holds '-2'"),
        (PLAIN + "#N/A,8\n", "row 5, batch_size holds '#N/A'"),
        (PLAIN + "Total,272\n", "row 5, batch_size holds 'Total'"),
        ("batch_size,Batch size\n1,2\n", "row 1, two columns"),
        ("1,128\n4,16\n", "no header.*batch_size, sequence_length"),
        ("batch_size\n", "no rows"),
        (b"PK\x03\x04", "spreadsheet"),
    ],
)
def test_what_is_ambiguous_names_its_row(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, content)


def test_too_large_a_trace_is_refused_unread(tmp_path):
    with open(tmp_path / "trace.csv", "wb") as file:
        file.truncate(traces.LARGEST_FILE + 1)
    with pytest.raises(InputError, match="limit of 256 MiB"):
        traces.read_trace(tmp_path / "trace.csv", ["n"])


@given(st.binary(max_size=60) | st.text('0123456789,;."\n\r\te-# \0', max_size=60).map(lambda text: PLAIN + text))
def test_any_bytes_are_a_trace_or_a_clear_error(tmp_path_factory, content):
    with contextlib.suppress(InputError):
        rows = read(tmp_path_factory.getbasetemp(), content)
        assert rows and all(isinstance(size, int) and size >= 0 for row in rows for size in row.values())


@given(
    st.lists(st.tuples(st.integers(1, 64), st.integers(0, 10**6)), min_size=1, max_size=20),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_is_written_is_read(tmp_path_factory, rows, delimiter, encoding):
    text = "\n".join(delimiter.join(map(str, row)) for row in [("batch_size", "sequence_length"), *rows])
    assert [tuple(row.values()) for row in read(tmp_path_factory.getbasetemp(), text.encode(encoding))] == rows

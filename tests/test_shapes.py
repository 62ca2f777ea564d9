"""SPEC and its other spellings, the dimensions that they set, and the schedules over them."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import InputError
from kit.core.units import parse_size
from kit.running.inputs.dimensions import Space
from kit.running.inputs.graph import Input, name_dims
from kit.running.inputs.schedules import SCHEDULES, Schedule
from kit.running.inputs.shapes import parse_spec


def inputs(**dims):
    return [Input(name, "float32", name_dims(name, shape)) for name, shape in dims.items()]


IMAGE = inputs(a=["batch", 3, None, None])
TEXT = inputs(ids=["batch", "length"], mask=["batch", "length"])


def all_shapes(model, spec):
    space = Space(model, parse_spec(spec))
    return [space.concrete(space.nth(k)) for k in range(space.size)]


@pytest.mark.parametrize(
    "spec",
    [
        "a:1x3x224x224,a:1x3x448x448",
        "'a':1x3x224x224 a:1X3X448X448",
        "a:[1,3,224,224] a:[1, 3, 448, 448]",
        "a[1,3,224,224][1,3,448,448]",
        "[1,3,224,224][1,3,448,448]",
    ],
)
def test_other_tools_spellings(spec):
    assert all_shapes(IMAGE, spec) == [[[1, 3, 224, 224]], [[1, 3, 448, 448]]]


@pytest.mark.parametrize(
    "spec",
    [
        "batch=1,5 length=8..16/8",
        "batch = 1, 5; length = 8 .. 16 / 8",
        "batch=1,5,length=8,16",
        "ids[0]=1,5 mask[1]=8,16",
    ],
)
def test_spec(spec):
    assert [shape[0] for shape in all_shapes(TEXT, spec)] == [[1, 8], [1, 16], [5, 8], [5, 16]]


def test_whole_shapes_of_several_inputs_go_together():
    assert all_shapes(TEXT, "ids[1,4][2,6],mask[1,4][2,6]") == [[[1, 4], [1, 4]], [[2, 6], [2, 6]]]


def test_names_with_signs_in_them():
    model = [Input("input:0", "float32", ("my size", "DynamicDimension.1"))]
    assert all_shapes(model, "input:0:2x5") == all_shapes(model, '"my size"=2 DynamicDimension.1=5') == [[[2, 5]]]


@pytest.mark.parametrize(
    ("model", "spec", "words"),
    [
        (TEXT, "lenght=8", "Did you mean length"),
        (TEXT, "length=9..8", "empty range"),
        (TEXT, "length=8..", "not a size"),
        (TEXT, "length=-1", "not a size"),
        (TEXT, "length=8 length=9", "given twice"),
        (TEXT, "length=99999999999", "above the limit"),
        (TEXT, "ids:1x8,mask:1x9", "elsewhere"),
        (IMAGE, "a:1x4x8x8", "fixed at 3"),
        (IMAGE, "a:1x3x8", "4 dimensions"),
        (IMAGE, "b:1x3x8x8", "no input 'b'"),
        (inputs(x=[1, 3]), "n=4", "no free dimension"),
        (inputs(x=None), "", "Give a whole one"),
    ],
)
def test_wrong_shapes_name_the_cause(model, spec, words):
    with pytest.raises(InputError, match=words):
        all_shapes(model, spec)


def test_two_question_marks_are_two_sizes():
    assert all_shapes(inputs(x=[1, "?", "?"]), "x[1]=2 x[2]=7") == [[[1, 2, 7]]]


def test_unnamed_dimensions_of_like_inputs_follow_each_other_unless_given():
    model = inputs(ids=[-1, -1], mask=["-1", None])
    assert all_shapes(model, "ids[0]=2 ids[1]=9") == [[[2, 9], [2, 9]]]
    assert all_shapes(model, "ids[0]=2 ids[1]=9 mask[1]=4") == [[[2, 9], [2, 4]]]


def test_derived_dimensions():
    model = inputs(x=["n"], doubled=["2*n"], past=["past_sequence_length"], mask=["past_sequence_length + 1"])
    assert all_shapes(model, "n=3 past_sequence_length=10") == [[[3], [6], [10], [11]]]


def test_chosen_ranges_are_said():
    space = Space(IMAGE, [])
    assert space.chosen_sizes == ["batch=1..4", "a[2]=64..256/32", "a[3]=64..256/32"]


@given(st.text("ab=.,/x[]:;'\" 0123456789-?", max_size=30) | st.text(max_size=20))
def test_any_text_is_a_space_or_a_clear_error(spec):
    with contextlib.suppress(InputError):
        space = Space(inputs(a=["b", None]), parse_spec(spec))
        assert all(extent >= 0 for extent in space.concrete(space.along(1))[0])


@given(st.integers(0, 500), st.integers(0, 500), st.integers(1, 40))
def test_a_range_means_what_it_says(low, extra, step):
    (axis,) = parse_spec(f"n={low}..{low + extra}/{step}")
    assert list(axis.rows) == [n for n in range(low, low + extra + 1) if (n - low) % step == 0]


def lengths(name, steps=64, seed=0, buckets=None):
    schedule = Schedule(name, Space(TEXT, parse_spec("batch=1 length=1..100")), seed, steps, buckets)
    return [schedule.shape(i)["length"] for i in range(steps)]


def test_what_each_schedule_does():
    assert set(lengths("fixed")) == {51}
    assert lengths("alternate")[:4] == [1, 100, 1, 100]
    assert lengths("cycle", 150) == [*range(1, 101), *range(1, 51)]
    assert lengths("ramp", 100) == list(range(1, 101))
    assert sorted(lengths("spike")) == [1] * 62 + [100] * 2
    assert sorted(lengths("never-repeating", 100)) == list(range(1, 101))
    assert lengths("random") == lengths("random") != lengths("random", seed=1)


def test_buckets_round_up_within_the_spec():
    assert lengths("cycle", 100, buckets=4) == [25] * 25 + [50] * 25 + [75] * 25 + [100] * 25


@given(st.sampled_from(sorted(set(SCHEDULES) - {"trace"})), st.integers(0, 2**40), st.integers(0, 10**9))
def test_no_schedule_leaves_the_spec(name, seed, i):
    shape = Schedule(name, Space(TEXT, parse_spec("batch=1,5,32 length=32..640/32")), seed, None).shape(i)
    assert shape["batch"] in (1, 5, 32) and shape["length"] in range(32, 641, 32)


def test_sizes():
    assert [parse_size(text) for text in ("512M", "2GiB", "1.5 GB", "100")] == [512 << 20, 2 << 30, 1_500_000_000, 100]
    with pytest.raises(InputError, match="512MiB"):
        parse_size("lots")

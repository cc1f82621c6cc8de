"""No file of a folder is passed over, and no number is changed, without a word."""

import json
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import aidge_onnx as ax
from aidge_onnx.inputs.source import InputSource
from tests.support.models import parse

ONE = "g (float[1] a, float[1] w) => (float[1] y) <float[1] w = {1}> { y = Mul(a, w) }"
TWO = "g (float[1] a, float[1] b, float[1] w) => (float[1] y) <float[1] w = {1}> { y = Sum(a, b, w) }"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def samples(text, files):
    """What a folder gives whose files hold 1, 2, 3 and so on, and what is noted."""
    for number, name in enumerate(files.split(), 1):
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        x = np.float32([number])
        match path.suffix:
            case ".npy":
                np.save(path, x)
            case ".npz":
                np.savez(path, a=x, w=-x)
            case ".pb":
                onnx.save_tensor(numpy_helper.from_array(x), path)
            case ".NPY":
                path.symlink_to("nowhere")
            case _:
                path.write_text(json.dumps([number]))
    notes = []
    found = InputSource(("in",)).samples(ax.load_onnx(parse(text)), notes.append)
    return [{name: x.item() for name, x in sample.items()} for sample in found], " ".join(notes)


@pytest.mark.parametrize(
    ("text", "files", "expected", "left_out"),
    [
        (TWO, "a.npy b.npy w.npy", [{"a": 1, "b": 2, "w": 3}], ""),
        (ONE, "a.npy w.npy", [{"a": 1, "w": 2}], ""),
        (ONE, "a.npz", [{"a": 1, "w": -1}], ""),
        (ONE, "a.npy b.npy", [{"a": 1}, {"a": 2}], ""),
        (ONE, "input_0.pb output_0.pb w.npy", [{"a": 1, "w": 3}], ""),
        (ONE, "1/a.npy 2/a.npy 2/label.npy", [{"a": 1}, {"a": 2}], "'label.npy'"),
        (ONE, "test_data_set_0/input_0.pb more.npy", [{"a": 1}], "'more.npy'"),
        (ONE, "s.npy deeper/s.npy", [{"a": 1}], "'deeper'"),
        (TWO, "a.npy b.npy weight.npy w.csv notes.txt", [{"a": 1, "b": 2}], "'w.csv', 'weight.npy'"),
    ],
)
def test_each_file_is_read_or_named(text, files, expected, left_out):
    found, notes = samples(text, files)
    assert found == expected and notes.partition(": ")[2].removesuffix(".") == left_out


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a.npy a.json b.npy", "'a' is given twice in 'in': by 'a.json' and by 'a.npy'"),
        ("input_0.pb a.npy b.npy", "'a' is given twice"),
        ("input_0.pb input_00.pb b.npy", "'a' is given twice"),
        ("a.npz b.npy w.npy", "'w' is given twice"),
        ("1/a.npy 1/b.npy 2/a.npy", "2': The input 'b'.*is missing"),
        ("a.npy b.npy w.NPY", "Cannot read the inputs in .*w.NPY"),
    ],
)
def test_a_folder_that_is_unclear_or_incomplete_is_refused(files, message):
    with pytest.raises(ax.AidgeError, match=message):
        samples(TWO, files)


def test_an_archive_with_a_name_twice_is_refused():
    np.save("a.npy", np.float32([1]))
    with zipfile.ZipFile("in.npz", "w") as archive, pytest.warns(UserWarning, match="Duplicate"):
        for _ in range(2):
            archive.write("a.npy")
    with pytest.raises(ax.AidgeError, match="gives a name twice"):
        InputSource(("in.npz",)).one(ax.load_onnx(parse(ONE)))


def given(dtype, text, note=print):
    """The input of that type for a JSON text, or for `--range` if it starts with `x=`."""
    graph = ax.Graph()
    graph.add_output(graph.add(ax.ops.Identity(), graph.add_input("x", dtype, [2])))
    Path("x.json").write_text(text)
    source = InputSource(ranges=(text,)) if text.startswith("x=") else InputSource(("x.json",))
    x = source.one(graph, note)["x"]
    assert x.dtype == graph.inputs[0].dtype
    return x.tolist()


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("uint64", "[18446744073709551615, 0]", [2**64 - 1, 0]),
        ("int64", "[-9007199254740993, 2.0]", [-(2**53) - 1, 2]),
        ("int64", "[9007199254740993.0, 1.000000000000000001e18]", [2**53 + 1, 10**18 + 1]),
        ("float64", "[18446744073709551616, 1e30]", [2.0**64, 1e30]),
        ("float32", "[16777216, 0.1]", [2**24, float(np.float32(0.1))]),
        ("float16", "[65519.0, -Infinity]", [65504, -np.inf]),
        ("float4_e2m1fn", "[6.5, 0.4]", [6, 0.5]),
        ("bool", "[true, 0.0]", [True, False]),
        ("int4", "[-8, 7.0]", [-8, 7]),
        ("string", '["a\\u0000", ""]', ["a\0", ""]),
        ("int64", "x=9007199254740993", [2**53 + 1] * 2),
        ("int64", "x=9.007199254740993e15", [2**53 + 1] * 2),
        ("uint64", "x=18446744073709551615", [2**64 - 1] * 2),
        ("string", "x=42", ["42", "42"]),
    ],
)
def test_numbers_arrive_as_they_were_written(dtype, text, expected):
    assert given(dtype, text) == expected


@pytest.mark.parametrize(
    ("dtype", "text", "message"),
    [
        ("int64", "[9223372036854775808, 1]", "cannot hold 9223372036854775808"),
        ("uint64", "[9223372036854775809, -1]", "cannot hold -1"),
        ("int64", "[NaN, 1]", "cannot hold nan"),
        ("int64", "[0.5, 1]", "change 0.5 to 0"),
        ("int32", "[1.00000000000000000001, 1]", "change 1.00000000000000000001 to 1"),
        ("int32", "[1e-400, 1]", "change 1E-400 to 0"),
        ("float64", "[9007199254740993, 0.5]", "change 9007199254740993 to"),
        ("float32", "[16777217, 0.5]", "change 16777217 to"),
        ("float32", "[9223372036854775807, 1]", "change 9223372036854775807 to"),
        ("float64", "[1e400, 1]", "1e400 is too large"),
        pytest.param("float64", f"[{10**400}, 1]", "cannot hold 1000", id="400 digits"),
        ("float4_e2m1fn", "[100.0, 1]", "change 100.0 to 6"),
        ("float8_e4m3fn", "[Infinity, 1]", "change inf to nan"),
        ("string", '["a", 1.10]', "numbers alone or text alone"),
        ("float32", "x=16777217", "cannot hold the range 16777217 to"),
        ("float8_e4m3fn", "x=0,1000", "cannot hold the range"),
        ("float4_e2m1fn", "x=0,255", "cannot hold the range"),
        ("int64", "x=0,1e30", "cannot hold the range"),
        ("float32", "x=nan", "Cannot read the range"),
    ],
)
def test_a_number_that_would_change_is_refused(dtype, text, message):
    with pytest.raises(ax.AidgeError, match=message):
        given(dtype, text)


def test_numbers_that_round_to_zero_are_counted():
    notes = []
    assert given(ml_dtypes.bfloat16, "[1e-60, 0.0]", notes.append) == [0, 0]
    assert "1 of its numbers are too small" in notes[0]


@pytest.mark.parametrize(
    ("text", "message"), [('{"1": 2, "01": 3}', "the key 1 twice"), ('{"1": 16777217}', "change 16777217")]
)
def test_maps_are_held_to_the_same(text, message):
    model = parse(
        "g (map(int64, float) x) => (float[1,1] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [1]>(x) }",
        domains={"ai.onnx.ml": 3},
    )
    Path("x.json").write_text(f'{{"x": {text}}}')
    with pytest.raises(ax.AidgeError, match=message):
        InputSource(("x.json",)).one(ax.load_onnx(model))

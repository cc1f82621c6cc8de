"""Inputs as people save them."""

import json
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import aidge_onnx as ax
from aidge_onnx.inputs.files import write_npz
from aidge_onnx.inputs.source import InputSource
from tests.support.faults import noise
from tests.support.models import assert_same, one_node, parse

X = noise(1, 3, 4, 5)
TWO = ax.load_onnx(parse("g (float[n] a, int32[n] b) => (float[n] y) { c = Cast<to=1>(b)  y = Add(a, c) }"))


def graph_of(dtype="float32", shape=("batch", 3, 4, 5), name="x"):
    graph = ax.Graph()
    graph.add_output(graph.add(ax.ops.Identity(), graph.add_input(name, dtype, shape)))
    return graph


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(graph, *files, **options):
    notes = []
    return InputSource(files, **options).one(graph, notes.append), " ".join(notes)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


@pytest.mark.parametrize("stored", [X.astype(">f4"), np.asfortranarray(X), np.repeat(X, 2, 3)[..., ::2], read_only(X)])
def test_the_layout_in_memory_does_not_matter(stored, backend):
    graph = ax.sequential([ax.LeakyReLU(negative_slope=0.5)], dtype="float32", shape=X.shape)
    np.save("x.npy", stored)
    for feeds in ({"input": stored}, read(graph, "x.npy")[0]):
        assert_same(ax.Scheduler(graph, backend).forward(feeds)["output"], np.maximum(X, X / 2))
        assert ax.compare(graph, feeds, backend).nodes[0].verdict == "agreed"


def test_a_lone_array_goes_to_the_only_input(tmp_path):
    np.save("lone.npy", X)
    np.savez("unnamed.npz", X)
    onnx.save_tensor(numpy_helper.from_array(X), "lone.pb")
    (tmp_path / "lone.json").write_text(json.dumps(X.tolist()))
    for file in ("lone.npy", "unnamed.npz", "lone.pb", "lone.json"):
        assert_same(read(graph_of(), file)[0], {"x": X})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_windows(encoding, tmp_path):
    (tmp_path / "in.json").write_bytes('{\r\n"a": [1, 2],\r\n"b": [3, 4]\r\n}\r\n'.encode(encoding))
    feeds, notes = read(TWO, "in.json")
    assert_same(feeds, {"a": np.float32([1, 2]), "b": np.int32([3, 4])})
    assert "Converted the input 'a' from int64 to float32" in notes


def test_float64_is_converted_and_says_so():
    np.save("x.npy", X.astype(np.float64) + 1e-12)
    feeds, notes = read(graph_of(), "x.npy")
    assert_same(feeds, {"x": X})
    assert notes == "Converted the input 'x' from float64 to float32."


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        ([1e300], "float32", r"would change 1e\+300 to inf"),
        ([2**24 + 1], "float32", "would change 16777217 to 16777216"),
        ([0.5], "int64", "would change 0.5 to 0"),
        ([np.nan], "int64", "would change nan"),
        ([-1], "uint64", "would change -1"),
        ([300], "uint8", "would change 300 to 44"),
        ([2], "bool", "would change 2 to True"),
        (np.float32([0.1]), "float16", "would change 0.1"),
        (np.uint8([1]), "float32", "must be float32, not uint8. Convert it, and scale it"),
        (["1"], "float32", "must be float32, not string"),
        ([1], "string", "must be string, not int64"),
    ],
)
def test_what_would_lose_information_is_refused(data, dtype, message):
    np.save("x.npy", data)
    with pytest.raises(ax.AidgeError, match=message):
        read(graph_of(dtype, [1]), "x.npy")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.json", b'{"a": [[1], [1, 2]], "b": [1]}', "rows differ in length"),
        ("in.json", b'{"a": [null], "b": [1]}', "other than numbers"),
        ("in.json", b'{"a": [1], "a": [2]}', "gives a name twice"),
        ("in.json", b'{"a": [1]}', "'b'.*is missing"),
        ("in.json", b"[1]", "unclear which is meant"),
        ("in.json", b"{", "Cannot read the inputs in 'in.json'"),
        ("in.npz", b"PK\x03\x04 cut short", "Cannot read the inputs in 'in.npz'"),
        ("in.npy", b"\x93NUMPY\x01\x00\x08\x00{'descr'", "Cannot read the inputs in 'in.npy'"),
        ("in.pb", b"\xff\xff\xff", "Cannot read the inputs in 'in.pb'"),
        ("in.csv", b"1,2", "none of .npz, .npy, .pb, .json"),
    ],
)
def test_bad_files_are_refused_with_the_reason(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ax.AidgeError, match=message):
        read(TWO, name)


def test_unnamed_arrays_are_ambiguous_for_two_inputs():
    np.savez("in.npz", np.float32([1]), np.int32([1]))
    with pytest.raises(ax.AidgeError, match="unclear which is meant"):
        read(TWO, "in.npz")


def test_a_misspelt_name_gets_the_nearest_one():
    np.savez("in.npz", pixel_value=X)
    with pytest.raises(ax.AidgeError, match="Did you mean 'pixel_values'"):
        read(graph_of(name="pixel_values"), "in.npz")


def test_channels_last_data_gets_a_hint():
    np.save("x.npy", np.moveaxis(X, 1, -1))
    with pytest.raises(ax.AidgeError, match="looks channels-last"):
        read(graph_of(), "x.npy")


class Marker:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_nothing_is_unpickled(tmp_path):
    np.save("objects.npy", np.array([Marker()]))
    np.savez("objects.npz", x=np.array([Marker()]))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(Marker()))
    for file in ("objects.npy", "objects.npz", "pickle.npy"):
        with pytest.raises(ax.AidgeError, match="pickled objects"):
            read(graph_of(), file)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("name", ["serving/input:0", "a=b", "file", "größe"])
def test_names_with_punctuation(name):
    graph = graph_of(name=name)
    np.save("k=v.npy", X)
    write_npz("named.npz", {name: X})
    for file in (f"{name}=k=v.npy", "k=v.npy", "named.npz"):
        assert_same(read(graph, file)[0], {name: X})
    x = read(graph, shapes=(f"{name}=2,3,4,5",), ranges=(f"{name}=-3,-2",))[0][name]
    assert x.shape == (2, 3, 4, 5) and -3 <= x.min() < x.max() <= -2


@pytest.mark.parametrize(
    "x", [X.astype(ml_dtypes.bfloat16), X.astype(ml_dtypes.float8_e5m2), np.array(["a", "é"], object)]
)
def test_what_is_saved_is_read_back(x):
    write_npz("in.npz", {"x": x})
    assert_same(read(graph_of(x.dtype, x.shape), "in.npz")[0], {"x": x})


def test_folders_of_samples_and_of_test_data(tmp_path):
    for number in (2, 10):
        (folder := tmp_path / "onnx" / f"test_data_set_{number}").mkdir(parents=True)
        onnx.save_tensor(numpy_helper.from_array(np.float32([number])), folder / "input_0.pb")
        onnx.save_tensor(numpy_helper.from_array(np.int32([1])), folder / "input_1.pb")
        onnx.save_tensor(numpy_helper.from_array(np.float32([0])), folder / "output_0.pb")
        (folder := tmp_path / "named" / f"sample{number}").mkdir(parents=True)
        np.save(folder / "a.npy", np.float32([number]))
        np.save(folder / "b.npy", np.int32([1]))
        np.savez(tmp_path / f"sample{number}.npz", a=np.float32([number]), b=np.int32([1]))
    for folder in ("onnx", "named", "."):
        assert [sample["a"].item() for sample in InputSource((folder,)).samples(TWO)] == [2, 10]
    with pytest.raises(ax.AidgeError, match="has 2 samples"):
        read(TWO, "onnx")


@pytest.mark.parametrize("text", ["x=2,3,4,5", "x=2x3x4x5", "2x3x4x5", "x=[2, 3, 4, 5]", "batch=2"])
def test_spellings_of_a_shape(text):
    assert read(graph_of(), shapes=(text,))[0]["x"].shape == (2, 3, 4, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": ("a=-1",)}, "Cannot read the shape"),
        ({"shapes": ("4",)}, "unclear which is meant"),
        ({"shapes": ("a=2,2",)}, r"must be float32\[n\]"),
        ({"shapes": ("a=99999999999",)}, "the limit is"),
        ({"ranges": ("a=2,1",)}, "Cannot read the range"),
        ({"ranges": ("b=0,1e12",)}, "cannot hold the range"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ax.AidgeError, match=message):
        read(TWO, **options)


def test_generated_inputs_are_seeded_and_told():
    (first, notes), (again, _), (other, _) = (read(TWO, shapes=("a=7",), seed=seed) for seed in (1, 1, 2))
    assert_same(first, again)
    assert not np.array_equal(first["a"], other["a"]) and "'b': int32[7]" in notes


def test_generated_inputs_respect_their_use():
    text = """g (int64[1,n] ids, int64[1,n] keep, int64 rate) => (float[1,1,n,2] y, bool[1,n] k, bool r)
        { u = Unsqueeze(ids, zero)  y = Gather(table, u)  k = Cast<to=9>(keep)  r = Equal(rate, usual) }"""
    feeds, _ = read(ax.load_onnx(parse(text, zero=[0], table=noise(50, 2), usual=16000)), shapes=("n=900",))
    assert set(feeds["ids"].flat) == set(range(50)) and set(feeds["keep"].flat) == {0, 1} and feeds["rate"] == 16000
    assert read(ax.load_onnx(one_node("Log", [X])[0]))[0]["x0"].min() > 0

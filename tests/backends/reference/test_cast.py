import ml_dtypes
import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.core.dtypes import as_dtype, onnx_code
from tests.support.drawn import assert_refused, result, tensor
from tests.support.models import assert_same, one_node, run, run_ort

PLAIN = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
INF, NAN = np.inf, np.nan


def cast(backend, x, to, opset=25, **attributes):
    return result(backend, "Cast", x, opset=opset, to=onnx_code(as_dtype(to)), **attributes)


@pytest.mark.parametrize("source", PLAIN)
def test_every_plain_pair_matches_onnxruntime(source, backend):
    graph = ax.Graph()
    value = graph.add_input("x", source, [None])
    for to in PLAIN:
        graph.add_output(graph.add(ax.Cast(to), value), to)
    if "int" in source:  # integers wrap, where a float that is out of range is undefined
        x = np.random.default_rng(0).integers(np.iinfo(source).min, np.iinfo(source).max, 70, source, endpoint=True)
    else:
        x = tensor(70, source) if source == "bool" else abs(tensor(70, source)) * 30
    assert_same(run(graph, {"x": x}, backend), run_ort(ax.export_onnx(graph), {"x": x}))


@pytest.mark.parametrize("opset", [1, 6, 9, 13, 19, 21, 24, 29])
def test_every_opset_truncates_toward_zero(opset, backend):
    actual = result(backend, "Cast", np.float32([-2.7, -0.5, 2.7]), opset=opset, to="INT32" if opset < 6 else 6)
    assert_same(actual, np.int32([-2, 0, 2]))


@pytest.mark.parametrize(
    ("x", "to", "attributes", "expected"),
    [
        (np.float32([0, -0.0, 0.5, 256, NAN]), "bool", {}, [0, 0, 1, 1, 1]),
        (np.int64([256, 2**32, 0]), "bool", {}, [1, 1, 0]),
        (np.float32([65519, 65520, 2049, 2051]), "float16", {}, [65504, INF, 2048, 2052]),
        (np.float32([257, 259, 3.4e38, NAN]), "bfloat16", {}, [256, 260, INF, NAN]),
        (np.float64([257 + 2**-30]), "bfloat16", {}, [258]),  # by way of float32, this would become a tie
        (np.int64([2**62 + 2**54 + 1]), "bfloat16", {}, [2**62 + 2**55]),
        (np.uint64([2**64 - 1]), "float64", {}, [2.0**64]),
        (np.float32([17, 19, 1e9, -INF, NAN]), "float8_e4m3fn", {}, [16, 20, 448, -448, NAN]),
        (np.float32([464, 480, INF]), "float8_e4m3fn", {"saturate": 0}, [448, NAN, NAN]),
        (np.float32([62000, -INF]), "float8_e5m2", {"saturate": 0}, [INF, -INF]),
        (np.float32([INF, 1e9]), "float8_e4m3fnuz", {}, [240, 240]),
        (np.float32([INF, 1e9]), "float8_e4m3fnuz", {"opset": 21}, [NAN, 240]),
        (np.float32([2.5, 3, 4]), "float8_e8m0fnu", {"round_mode": "up"}, [4, 4, 4]),
        (np.float32([2.5, 3, 4]), "float8_e8m0fnu", {"round_mode": "down"}, [2, 2, 4]),
        (np.float32([2.5, 3, 4]), "float8_e8m0fnu", {"round_mode": "nearest"}, [2, 4, 4]),
        (np.float32([0.25, 2.5, 100, -100]), "float4_e2m1fn", {}, [0, 2, 6, -6]),
        (np.float32([0.5, 1.5, 2.5, -2.5, 9]), "int4", {}, [0, 2, 2, -2, -7]),
        (np.float32([7.5, 1e30, INF, -INF, NAN]), "int4", {}, [-8, 0, 0, 0, 0]),
        (np.float64([2**40 + 3, -(2**40) - 1]), "uint4", {}, [3, 15]),
        (np.array(["17", "-1"], object), "uint4", {}, [1, 15]),
        (np.int32([7, 8, 17]), "int4", {}, [7, -8, 1]),
        (np.int32([3, 4, -1]), "uint2", {}, [3, 0, 3]),
    ],
)
def test_rounding_and_range(x, to, attributes, expected, backend):
    actual = cast(backend, x, to, **attributes)
    assert actual.dtype == as_dtype(to)
    assert_same(actual.astype(np.float64), np.float64(expected))


@pytest.mark.parametrize("source", ["float16", "float32", "float64", "int64"])
@pytest.mark.parametrize("to", ["int4", "uint4", "int2", "uint2"])
def test_a_narrow_integer_keeps_the_low_bits_as_in_onnxruntime(source, to, backend):
    chain = ax.sequential([ax.Cast(to), ax.Cast("int8")], source, [None])
    feeds = {"input": np.arange(-300, 300, 1.25)[np.arange(480) % 4 != 2].astype(source)}  # without ties
    assert_same(run(chain, feeds, backend), run_ort(ax.export_onnx(chain, opset=25), feeds))


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
)
def test_every_float8_survives_float32(name, backend):
    x = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name))
    assert_same(cast(backend, cast(backend, x, "float32"), name, saturate=0), x)


def test_a_chain_of_casts_loses_what_each_loses(backend):
    chain = ax.sequential([ax.Cast("int32"), ax.Cast("bool"), ax.Cast("float32")])
    assert run(chain, {"input": np.float32([0.75, 40])}, backend)[0].tolist() == [0, 1]


def test_strings(backend):
    texts = np.array(["1e-2", "-3.5", "+INF", "-inf", "NaN"], object)
    assert_same(cast(backend, texts, "float32"), np.float32([0.01, -3.5, INF, -INF, NAN]))
    assert cast(backend, np.array([str(2**53 + 1)], object), "int64").tolist() == [2**53 + 1]
    assert cast(backend, np.float32([0.1, -2, 1e10]), "string").tolist() == ["0.1", "-2", "10000000000"]
    assert_refused(backend, "Cast", [np.array(["one"], object)], to=1)


def test_cast_like_reads_only_the_dtype(backend):
    assert_same(run(*one_node("CastLike", [np.float32([1.5]), np.zeros((0, 3), np.int8)]), backend), [np.int8([1])])

import itertools

import ml_dtypes
import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from tests.support.models import assert_same, run
from tests.support.native import assert_all_native, steps

SPECIAL = [0, -0.0, np.nan, np.inf, -np.inf, 1e-45, -1e-40, 1.2e-38, 3.4e38, -3.4e38, 88.7, 88.8, -87.4, -103.9, 1, -1]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64"]


def both(chain, x):
    graph = ax.sequential(chain, dtype=x.dtype, shape=x.shape)
    return (run(graph, {"input": x}, backend)[0] for backend in ("cpu", "reference"))


@pytest.mark.parametrize(
    "op", [ops.Exp(), ops.Log(), ops.Tanh(), ops.Erf(), ops.Sigmoid(), ops.Softplus(), ops.Elu()], ids=repr
)
def test_functions_are_good_to_a_few_units_in_the_last_place(op, target):
    wide = np.geomspace(1e-38, 1e38, 5000)
    x = np.concatenate([SPECIAL, np.linspace(-110, 110, 20001), np.linspace(-5, 5, 20001), wide, -wide]).astype(
        np.float32
    )
    ours = run(ax.sequential([op], dtype="float32", shape=x.shape), {"input": x}, "cpu")[0]
    with np.errstate(over="ignore"):
        truth = run(ax.sequential([op], dtype="float64", shape=x.shape), {"input": x.astype(float)})[0].astype(
            np.float32
        )
    finite, flushed = np.isfinite(truth), 2.0**-126 * isinstance(op, ops.Sigmoid)
    assert_same(ours[~finite], truth[~finite])
    assert (
        np.abs(ours[finite] - truth[finite]) <= 8 * np.spacing(np.minimum(np.abs(truth[finite]), 3e38)) + flushed
    ).all()


def awkward(dtype):
    edges = [
        sign * (2.0**power + shift)
        for power in (7, 8, 15, 16, 24, 31, 32, 63, 64)
        for shift in (-1, -0.5, 0, 1)
        for sign in (1, -1)
    ]
    if "float" in dtype:
        with np.errstate(over="ignore"):
            return np.array([*SPECIAL, *edges, 0.5, -0.99, 65519, 65520, 1.00390625, 1.01171875]).astype(
                getattr(ml_dtypes, dtype, dtype)
            )
    return np.array([int(edge) % 2**64 for edge in (0, 1, *edges)], np.uint64).astype(dtype)


@pytest.mark.parametrize("source", DTYPES)
def test_casts_give_the_reference_kernel_s_values(source):
    graph, x = ax.Graph(), awkward(source)
    value = graph.add_input("x", source, x.shape)
    for to in DTYPES:
        graph.add_output(graph.add(ax.Cast(to), value))
    # Some casts leave what is out of range to the reference kernel, so generated code also gets data without that.
    for data in x, np.where(np.abs(x.astype(float)) < 2**31, x, x[0]):
        assert_same(run(graph, {"x": data}, "cpu"), run(graph, {"x": data}))
    for to in "uint32", "int64", "uint64", "float32", "bfloat16", "float16":
        assert_same(*both([ax.Cast(to)], x))


@pytest.mark.parametrize("op", [ops.Max(), ops.Min(), ops.Div(), ops.Less(), ops.Equal(), ops.PRelu()], ids=repr)
def test_nan_and_infinity_come_out_as_in_numpy(op):
    a, b = np.array(list(itertools.product(SPECIAL, SPECIAL)), np.float32).T
    graph = ax.Graph()
    graph.add_output(graph.add(op, graph.add_input("a", a.dtype, a.shape), graph.add_input("b", b.dtype, b.shape)))
    assert_same(run(graph, {"a": a, "b": b}, "cpu"), run(graph, {"a": a, "b": b}))


def test_a_run_of_casts_slices_and_activations_is_one_loop():
    chain = [
        ax.Cast("float32"),
        ax.Slice([1], [-1], [1], [2]),
        ax.LeakyReLU(0.1),
        ax.Slice([-1], [0], [0], [-1]),
        ax.Cast("float64"),
    ]
    x = np.random.default_rng(0).integers(-128, 128, (5, 77), np.int8)
    (step,) = steps(ax.sequential(chain, dtype=x.dtype, shape=x.shape), {"input": x})
    assert (step.backend, step.kernel) == ("cpu", "Cast+Slice+LeakyRelu+Slice+Cast")
    assert "entry" in step.code()
    assert_same(*both(chain, x))


def test_each_fused_float16_operator_still_rounds():
    x = np.linspace(-9, 0, 999).astype(np.float16)
    assert_same(*both([ax.LeakyReLU(0.3), ax.LeakyReLU(0.7), ax.LeakyReLU(1.9), ax.Cast("float32")], x))


def test_integer_division_never_traps():
    graph = ax.Graph()
    graph.add_output(
        graph.add(ops.Div(), graph.add_input("a", "int32", [2]), graph.add_input("b", "int32", [2]), name="ratio")
    )
    scheduler, a = ax.Scheduler(graph), np.array([-7, -(2**31)], np.int32)
    assert_all_native(graph, {"a": a, "b": np.int32([2, 2])})
    with pytest.raises(ax.AidgeError, match=r"'ratio'.*zero"):
        scheduler.forward({"a": a, "b": np.int32([0, 1])})
    assert_same(scheduler.forward({"a": a, "b": np.int32([2, -1])})["ratio"], np.int32([-3, -(2**31)]))
    assert_same(scheduler.forward({"a": a, "b": np.int32([2, 2])})["ratio"], np.int32([-3, -(2**30)]))


def test_a_long_sum_does_not_drift():
    x = np.full((1, 2, 1500, 1000), 0.1, np.float32)
    for chain in [ops.GlobalAveragePool()], [ops.Reshape([-1, 2]), ops.ReduceMean([0])]:
        np.testing.assert_allclose(next(both(chain, x)), 0.1, rtol=2e-5)


@pytest.mark.parametrize(("op", "function"), [(ax.ops.Sin(), np.sin), (ax.ops.Cos(), np.cos)], ids=["Sin", "Cos"])
def test_sines_are_rounded_well_for_any_angle(op, function):
    graph = ax.sequential([op], shape=["n"])
    angles = np.geomspace(1e-30, 2.0**28, 20_000), np.arange(-9999, 9999) * np.pi / 2, [0, -0.0, np.inf, np.nan]
    for x in np.concatenate(angles).astype(np.float32), np.float32([1, 1e9, -3e38]):
        with np.errstate(invalid="ignore"):
            expected = function(x.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(ax.Scheduler(graph).forward({"input": x})["output"], expected, rtol=2.5e-7)

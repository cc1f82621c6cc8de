import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.runtime.scheduler import watched
from tests.support.models import assert_same, parse, run, run_ort

X = np.linspace(-3, 3, 24, dtype=np.float32).reshape(2, 12)


def chain(*ops, dtype="float32", pins=()):
    graph = ax.sequential(ops, dtype, ["n", 12])
    for node, backend in zip(graph.nodes, pins, strict=False):
        node.backend = backend
    return graph


def steps(graph, feeds, backend="reference", **options):
    return [(s.op_type, s.backend) for s in ax.Scheduler(graph, backend, **options).profile(feeds, 1).steps]


class Boxed:
    """A tensor of the backend "box", which NumPy cannot mistake for an array."""

    def __init__(self, array, device):
        self.array, self.device = array, device


@pytest.fixture
def box(scratch_registry):
    """The backend "box", and the log of what it does."""
    log = []

    @ax.register_transfer("cpu", "box")
    def pack(x, *, out, device):
        log.append(("in", x.dtype.name, "reused" if out else "new"))
        out = out or Boxed(np.empty_like(x), device)
        out.array[...] = x
        return out

    @ax.register_transfer("box", "cpu")
    def unpack(x):
        log.append(("out", x.array.dtype.name))
        return x.array.copy()

    @ax.register_forward(ax.Cast, "box")
    def cast(op, x):
        log.append(("cast", op.to.name))
        return Boxed(x.array.astype(op.to), x.device)

    @ax.register_forward(ax.ops.Add, "box")
    def add(op, a, b):
        log.append(("add", a.device, b.device))
        return Boxed(a.array + b.array, a.device)

    return log


def test_a_split_model_with_a_dtype_change_equals_one_backend(backend):
    def model(there, back):
        return [ax.LeakyReLU(0.25), there, ax.ops.Neg(), ax.LeakyReLU(0.5), back, ax.Slice([1], [9], [1])]

    whole = chain(*model(ax.Cast("float16"), ax.Cast("float32")))
    borders = ax.Convert("float16", "onnxruntime"), ax.Convert("float32", "cpu")
    split = chain(*model(*borders), pins=[None, None, "onnxruntime", "onnxruntime"])
    scheduler = ax.Scheduler(split, backend)
    for x in (X, X[::-1] * 1.001, X[:1], X):
        assert_same(list(scheduler.forward({"input": x}).values()), run(whole, {"input": x}, backend))
    assert ("Neg", "onnxruntime") in steps(split, {"input": X}, backend)


def test_convert_is_inserted_at_the_borders_only():
    graph = chain(ax.ReLU(), ax.ops.Neg(), ax.ops.Abs(), ax.ReLU(), pins=[None, "onnxruntime", "onnxruntime"])
    assert [name for name, _ in steps(graph, {"input": X})] == ["Relu", "Convert", "Neg", "Abs", "Convert", "Relu"]
    assert len(graph.nodes) == 4


def test_it_moves_first_then_casts_and_reuses_its_staging_tensor(box):
    scheduler = ax.Scheduler(chain(ax.Convert("float16", "box")))
    first, second = (scheduler.forward({"input": x})["output"] for x in (X, -X))
    assert_same([first, second], [X.astype(np.float16), -X.astype(np.float16)])
    rest = [("cast", "float16"), ("out", "float16")]
    assert box == [("in", "float32", "new"), *rest, ("in", "float32", "reused"), *rest]


@pytest.mark.parametrize(
    "op", [ax.Convert(), ax.Convert("float32"), ax.Convert(backend="reference"), ax.Convert("int8")]
)
def test_one_change_or_none_is_a_single_copy(op, backend):
    (y,) = run(chain(op), {"input": X}, backend)
    assert_same(y, X.astype(op.to or X.dtype))
    assert not np.shares_memory(y, X)
    assert len(steps(chain(op), {"input": X}, backend)) == 1


def test_weights_move_once_and_a_node_follows_its_input_to_a_device(box):
    graph = ax.Graph()
    there = graph.add(ax.Convert(backend="box", device=3), graph.add_input("x", "float32", X.shape))
    graph.add_output(graph.add(ax.ops.Add(), there, graph.add_weight("w", X)), "y")
    graph.nodes[-1].backend = "box"
    scheduler = ax.Scheduler(graph)
    for _ in range(3):
        assert_same(scheduler.forward({"x": X})["y"], X + X)
    assert box.count(("add", 3, 3)) == 3
    assert sum(entry[0] == "in" for entry in box) == 3 + 1


def test_a_backend_with_memory_falls_back_for_what_it_lacks(box):
    graph = chain(ax.Cast("float64"), ax.ReLU())
    assert_same(run(graph, {"input": X}, "box"), [np.maximum(X, 0).astype(np.float64)])
    assert steps(graph, {"input": X}, "box")[-1] == ("Relu", "reference")


def test_a_watch_sees_and_replaces_numpy_arrays():
    graph = chain(ax.ops.Neg(), ax.ops.Abs())
    seen = []

    def watch(step, results):
        seen.extend(x.copy() for x in results.values())
        return {value: np.full_like(X, -7) for value in results if value.producer is graph.nodes[0]}

    assert_same(watched(ax.Scheduler(graph, "onnxruntime"), {"input": X}, watch)["output"], np.full_like(X, 7))
    assert_same(seen[0], -X)


def test_a_pair_without_a_transfer_is_refused(box):
    ax.register_forward(ax.ReLU, "island")(lambda op, x: np.maximum(x, 0))
    with pytest.raises(ax.AidgeError, match=r"no transfer from the backend 'cpu' to 'island'.*register_transfer"):
        run(chain(ax.Convert(backend="island")), {"input": X})
    with pytest.raises(ax.AidgeError, match="no transfer from the backend 'box' to 'onnxruntime'"):
        run(chain(ax.Cast("float64"), ax.ReLU(), pins=["box", "onnxruntime"]), {"input": X})
    assert_same(run(chain(ax.ReLU(), pins=["island"]), {"input": X}), [np.maximum(X, 0)])


def test_a_transfer_that_gives_another_tensor_is_refused(box):
    ax.register_transfer("box", "cpu")(lambda x: x.array[:1])
    with pytest.raises(ax.AidgeError, match=r"float32\[1,12\] where float32\[2,12\]"):
        run(chain(ax.Convert(backend="box")), {"input": X})


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        (ax.Convert(backend="onxruntime"), {}, "Did you mean 'onnxruntime'"),
        (ax.Convert(backend="cpu", device=1), {}, "only the device 0"),
        (ax.Convert(backend="onnxruntime", device=1), {}, "only the device 0"),
        (ax.Convert(backend="onnxruntime"), {"provider": "AbacusExecutionProvider"}, "no provider 'Abacus"),
    ],
)
def test_places_that_do_not_exist(op, options, message):
    with pytest.raises(ax.AidgeError, match=message):
        run(chain(op), {"input": X}, **options)


def test_a_clone_keeps_its_settings():
    op = ax.Convert("float16", "onnxruntime", 0)
    assert chain(op).clone().nodes[0].op == op.replace() == op != ax.Convert("float16", "onnxruntime")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", ml_dtypes.bfloat16, ml_dtypes.int4, object])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_kind_of_tensor_survives_the_trip(dtype, shape):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    there = ax.Convert(backend="onnxruntime")
    scheduler = ax.Scheduler(ax.sequential([there, there, ax.ops.Transpose()], x.dtype, shape), "onnxruntime")
    for _ in range(2):
        assert_same(scheduler.forward({"input": x})["output"], x.T)


def test_onnxruntime_runs_what_we_do_not_know():
    text = (
        "g (float[2,12] x) => (float[2,12] y) { a = Relu(x) b = com.microsoft.Inverse(s) c = MatMul(b, a) y = Neg(c) }"
    )
    model = parse(text, domains={"com.microsoft": 1}, s=np.float32([[1, 2], [3, 5]]))
    graph = ax.load_onnx(model)
    with pytest.raises(ax.AidgeError, match="Inverse"):
        ax.Scheduler(graph)
    graph.nodes[1].backend = "onnxruntime"
    assert_same(run(graph, {"x": X}, "cpu"), run_ort(model, {"x": X}), 1e-5, 1e-5)


def test_compare_does_not_count_onnxruntime_against_itself():
    report = ax.compare(chain(ax.ReLU(), ax.ops.Neg(), pins=[None, "onnxruntime"]), {"input": X})
    assert report.ok and "Not checked at Neg_1" in str(report)


def test_what_nothing_runs_is_named():
    model = parse("g (float[2] x) => (float[2] y) { [odd] y = acme.Frobnicate(x) }", domains={"acme": 1})
    with pytest.raises(ax.AidgeError, match=r"cannot run node 'odd' \(Frobnicate\)"):
        run(model, {"x": X[0, :2]}, "onnxruntime")


def test_what_onnxruntime_lacks_falls_back():
    graph = chain(ax.QuantizedLeakyReLU(45, -8), ax.ops.Abs(), dtype="int8")
    found = steps(graph, {"input": X.astype(np.int8)}, "onnxruntime")
    assert {("QuantizedLeakyReLU", "reference"), ("Abs", "onnxruntime")} <= set(found)


def test_onnxruntime_is_only_loaded_when_asked_for():
    code = """import json, sys, numpy, aidge_onnx as ax
ax.Scheduler(ax.sequential([ax.Convert("float16")]), "reference").forward({"input": numpy.ones(2, "float32")})
print(json.dumps("onnxruntime" in sys.modules))"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) is False


@pytest.mark.parametrize(("to", "expected"), [("float16", ["Relu", "Cast"]), (None, ["Relu"]), ("float32", ["Relu"])])
def test_it_exports_as_cast_or_as_nothing(to, expected):
    graph = chain(ax.ReLU(), ax.Convert(to, "onnxruntime"))
    model = ax.export_onnx(graph)
    assert [node.op_type for node in model.graph.node] == expected
    assert [output.name for output in model.graph.output] == ["output"]
    assert_same(run_ort(model, {"input": X}), run(graph, {"input": X}))


def test_a_graph_of_nothing_but_moves_exports():
    model = ax.export_onnx(chain(ax.Convert(backend="onnxruntime"), ax.Convert(backend="cpu")))
    assert_same(run_ort(model, {"input": X}), [X])
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["input", "output"]

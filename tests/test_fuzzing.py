"""A short run of the fuzzer, and the faults that long ones have found."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.drawn import assert_refused, int64, tensor
from tests.support.models import assert_same, one_node, parse, run

X = tensor((2, 3, 4, 4))
LSTM = tensor((2, 1, 3)), tensor((1, 8, 3)), tensor((1, 8, 2))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer caps memory as Linux does")


def python(*arguments):
    root = Path(__file__).parents[1]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)


@pytest.mark.thorough
@linux_only
def test_mutants_give_a_result_or_an_error():
    done = python("-m", "benchmarks.fuzz", "600")
    assert done.returncode == 0 and done.stdout.endswith(" ran, 0 faults\n"), done.stdout + done.stderr
    assert ", 0 ran" not in done.stdout


@linux_only
def test_the_fuzzer_sees_a_crash_a_hang_and_an_exception():
    code = """
import os
from signal import ITIMER_PROF, getitimer, setitimer
from tests.support.fuzzing import campaign
campaign.trial = lambda act, opset: act()
def hang():  # with the clock of this trial alone put forward
    setitimer(ITIMER_PROF, getitimer(ITIMER_PROF)[0] / 1000)
    sum(range(1 << 60))
acts = [os.abort, hang, lambda: 1 / 0, lambda: bytes(1 << 33), lambda: "ran"]
class Planted(campaign.Campaign):
    __init__, mutant = object.__init__, lambda self, number: (acts[number], None)
print(*(outcome.split(" in ")[0] for _, outcome in Planted().outcomes(range(5))), sep="|")
"""
    assert python("-c", code).stdout == "a crash with status -6|a hang|ZeroDivisionError|MemoryError|ran\n"


MALFORMED = {
    "an axis that overflows an int": ("Flatten", [X], {"axis": 1 << 40}),
    "a shape with too many elements": ("Reshape", [X, int64(2, 3, 4, 4, 2)], {}),
    "a shape with too few elements": ("Reshape", [X, int64(4, 4)], {}),
    "a shape that is a matrix": ("Reshape", [X, int64(6, 16)[:, None]], {}),
    "a negative hidden size": ("LSTM", LSTM, {"hidden_size": -2}),
    "a hidden size of 0": ("LSTM", LSTM, {"hidden_size": 0}),
    "weights of another dtype": ("LSTM", [*LSTM[:2], LSTM[2].astype("int32")], {"hidden_size": 2}),
    "a dropout of integers": ("Dropout", [int64(1, 2)], {}),
    "several ratios": ("Dropout", [X, np.float32([0, 0]), np.zeros(2, bool)], {}),
    "a function's constants as strings": ("Celu", [np.array(["a"], object)], {}),
    "statistics without training": ("BatchNormalization", [X, *abs(tensor((4, 3)))], {"outputs": 2}),
    "sizes that are flags": ("Resize", [X, None, None, np.ones(4, bool)], {}),
    "indices that are flags": ("MaxUnpool", [X, X > 0, np.ones(4, bool)], {"kernel_shape": [1, 1]}),
    "bounds that are floats": ("Slice", [X, *np.float32([[0], [9], [0], [2]])], {}),
    "bounds that are complex": ("Slice", [X, *np.complex64([[0], [9]])], {}),
    "a split into no parts": ("Split", [X], {"outputs": 2, "num_outputs": 0}),
    "a split into endless parts": ("Split", [X], {"outputs": 2, "num_outputs": 1 << 40}),
    "a block that overflows": ("SpaceToDepth", [X], {"blocksize": 1 << 62}),
    "the least axis there is": ("LayerNormalization", [X, tensor(4)], {"axis": -(1 << 63)}),
    "an axis far before the first": ("LayerNormalization", [X, tensor(4)], {"axis": -(1 << 40)}),
    "an attribute of another kind": ("LayerNormalization", [X, tensor(4)], {"epsilon": ["a"]}),
    "a graph for a tensor": ("Constant", [], {"value": onnx.GraphProto()}),
    "pads that are left out": ("Pad", [X, None, np.float32(0), int64(1)], {}),
    "axes that no attribute holds": ("ReduceSum", [X, np.float32([np.nan])], {}),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_node_is_refused(case, backend):
    op_type, inputs, attributes = MALFORMED[case]
    assert_refused(backend, op_type, inputs, **attributes)


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_node_loads_and_raises_nothing_foreign_at_other_opsets(case):
    op_type, inputs, attributes = MALFORMED[case]
    model, _ = one_node(op_type, inputs, constants=range(1, len(inputs)), **attributes)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    graph = ax.load_onnx(model)
    try:
        assert ax.export_onnx(graph).graph.node == model.graph.node
    except ax.AidgeError as error:
        assert "node 'node'" in str(error)
        model.graph.ClearField("output")  # so that only the node can be at fault
        with pytest.raises((onnx.shape_inference.InferenceError, onnx.checker.ValidationError)):
            onnx.checker.check_model(model, full_check=True)
    for opset in 7, 13, 29:
        with suppress(ax.AidgeError):
            ax.export_onnx(graph, opset=opset)


def test_an_equivalent_at_an_older_opset_keeps_to_the_size_limit():
    model = parse('g (float[2] x) => (float[n] y) { y = Pad<mode = "wrap">(x, pads) }', pads=int64(0, 1 << 45))
    with pytest.raises(ax.AidgeError, match="AIDGE_ONNX_MAX_TENSOR_BYTES"):
        ax.export_onnx(ax.load_onnx(model), opset=13)


def test_blank_inputs_beyond_the_last_are_ignored(backend):
    assert_same(run(*one_node("MaxPool", [X, None], kernel_shape=[1, 1]), backend), [X])


def test_text_that_is_not_utf_8_does_not_stop_a_model():
    model = parse("gQQ (float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 2]))
    model.doc_string = model.graph.node[0].doc_string = model.graph.initializer[0].doc_string = "cafQQ"
    graph = ax.load_onnx(model.SerializeToString().replace(b"QQ", b"\xe9s"))
    assert_same(run(graph, {"x": np.float32([1, 1])}), [np.float32([2, 3])])
    exported = ax.export_onnx(graph)
    assert (exported.doc_string, exported.graph.name) == (b"caf\xe9s", b"g\xe9s")


def test_a_graph_without_nodes_has_a_plan():
    graph = ax.load_onnx(parse("g (float[2] x) => (float[2] x) { }"))
    assert ax.Scheduler(graph).memory_plan().peak_bytes == 0


def test_constant_outputs_are_checked_in_any_order(backend):
    model = parse("g () => (float[2] b, float[2] a) { a = Neg(w)  b = Abs(a) }", w=np.float32([1, 2]))
    assert [node.verdict for node in ax.compare(model, {}, backend).nodes] == ["agreed"] * 2


def test_a_quantized_bias_of_the_wrong_dtype_never_reaches_generated_code():
    codes, one, zero = np.full((1, 1, 1, 1), 3, np.uint8), np.float32(1), np.uint8(0)
    model, feeds = one_node("QLinearConv", [codes, one, zero, codes, one, zero, one, zero, np.uint8([2])], 10)
    assert run(model, feeds, "cpu")[0].item() == 11


def test_a_bound_that_was_an_attribute_does_not_become_a_string(backend):
    with pytest.raises(ax.AidgeError, match="Clip"):
        run(parse('g (string[1] x = {"a"}) => (string[1] y) { y = Clip(x) }', opset=10), {}, backend)


def test_one_base_value_does_not_serve_two_scores(backend):
    nodes = {"treeids": [0, 0, 0], "nodeids": [0, 1, 2], "featureids": [0, 0, 0], "values": [0.5, 0.0, 0.0]}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    votes = {"class_treeids": [0, 0], "class_nodeids": [1, 2], "class_ids": [0, 1], "class_weights": [1.0, 1.0]}
    attributes = {f"nodes_{name}": value for name, value in nodes.items()} | votes | {"classlabels_int64s": [0, 1]}
    model, feeds = one_node(
        "TreeEnsembleClassifier", [tensor((2, 1))], 1, outputs=2, domain="ai.onnx.ml", base_values=[0.5], **attributes
    )
    with pytest.raises(ax.AidgeError, match="1 base values for 2 scores"):
        run(model, feeds, backend)

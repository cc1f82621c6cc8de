"""Writing the operators that onnxruntime defines as standard ones."""

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.backends.reference.test_microsoft_drawn import NODES, REFUSED, Draw, draw_node, special_cache
from tests.support.models import assert_same, run, run_ort

UNDEFINED = "DynamicQuantizeLSTM", "Tokenizer"
NESTED = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "own": 1]>
g (bool which, float[n, 4] x) => (float[n, 4] y) {
    y = If(which) <
        then_branch = a () => (float[n, 4] p) { p = com.microsoft.QuickGelu(x) },
        else_branch = b () => (float[n, 4] q) { q = own.Used(x) }
    >
}
<domain: "own", opset_import: ["": 21, "com.microsoft": 1]> Used (x) => (y) { y = com.microsoft.FastGelu(x) }
<domain: "own", opset_import: ["": 21, "com.microsoft": 1]> Unused (x) => (y) { y = com.microsoft.Gelu(x) }"""


def standard(model, **options):
    result = ax.export_onnx(ax.load_onnx(model), standard=True, **options)
    assert b"com.microsoft" not in result.SerializeToString()
    assert all(onnx.defs.has(node.op_type) for node in result.graph.node)
    return result


@pytest.mark.parametrize(
    ("seed", "opset"), [(0, None), *(pytest.param(*x, marks=pytest.mark.thorough) for x in [(1, 23), (2, 17), (3, 13)])]
)
@pytest.mark.parametrize("op_type", [name for name in NODES if name not in UNDEFINED])
def test_it_computes_the_same_in_onnxruntime(op_type, seed, opset):
    model, feeds = draw_node(op_type, seed)
    assert_same(run_ort(standard(model, opset=opset), feeds), run(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(2, 10))])
def test_a_special_cache_is_verified_but_for_what_onnxruntime_leaves_unset(seed, tmp_path):
    model, feeds = special_cache(Draw(seed))
    onnx.save(model, tmp_path / "source.onnx")
    report = ax.convert_onnx(tmp_path / "source.onnx", tmp_path / "result.onnx", standard=True)
    op = ax.load_onnx(model).nodes[0].op
    assert report.ok and all("unset" in gap for gap in report.gaps)
    assert len(report.gaps) == 2 * op.sliding_window_cache + ("x16" in feeds)
    assert_same(run_ort(tmp_path / "result.onnx", feeds), run(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("which", [True, False])
def test_subgraphs_and_functions_are_converted_too(which):
    model, feeds = onnx.parser.parse_model(NESTED), {"which": np.array(which), "x": Draw(0).real(3, 4)}
    assert_same(run_ort(standard(model), feeds), run_ort(model, feeds), 1e-5, 1e-6)


@pytest.mark.parametrize("op_type", UNDEFINED)
def test_a_node_without_a_definition_is_named(op_type):
    with pytest.raises(ax.UnsupportedError, match=rf"'node' \({op_type}\): it has no definition"):
        standard(draw_node(op_type, 0)[0])


@pytest.mark.parametrize("feature", ["fc3", "use_sparse_mixer", "q_norm_weight"])
def test_so_is_a_feature_that_is_not_supported(feature):
    with pytest.raises(ax.UnsupportedError, match=f"'node'.*{feature}"):
        standard(REFUSED[feature][0])

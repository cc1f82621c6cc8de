"""Operator by operator, many to a compilation, and under the sanitizers."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.export_c.builder import RULES
from aidge_onnx.export_c.exporting import translate
from aidge_onnx.ops.fixed_point import FixedPoint
from tests.support.c_cases import FAMILIES, drawn
from tests.support.c_programs import build, run_all
from tests.support.faults import noise
from tests.support.models import assert_close, assert_same, one_node, parse, run, run_ort
from tests.support.node_cases import node_cases
from tests.support.shared import data_sets, trap_cases


def assert_like_reference(family, graph, feeds, results):
    for actual, expected in zip(results, run(graph, feeds), strict=True):
        if family.startswith("integer"):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            # The reference scales in float32, and so may part from exact arithmetic near a tie.
            steps = np.abs(actual.astype(int) - expected)
            assert steps.max() <= 1 and steps.sum() <= allowed_ties(graph, expected), graph
        elif family in ("casts", "movements", "quantizers", "quantized_networks"):
            assert_same(actual, expected)
        else:
            assert_close(actual, expected, 4e-3 if expected.dtype == "float16" else 1e-5)


def allowed_ties(graph, codes):
    kinds = {node.op_type for node in graph.nodes}
    scales = [node.inputs[1].constant for node in graph.nodes if node.op_type.endswith("uantizeLinear")]
    if all((np.frexp(scale)[0] == 0.5).all() for scale in scales) and not kinds & {"Softmax", "Resize"}:
        return 0
    has_real_ties = kinds & {"AveragePool", "GlobalAveragePool", "ReduceMean", "Resize", "LeakyRelu"}
    return 1 + codes.size * (0.5 if has_real_ties else 0.002 if codes.itemsize == 1 else 0.02)


def check(families, count, folder, seed=0, **options):
    cases = [(family, *case) for family in families for case in drawn(family, count, seed)]
    for case, results in zip(cases, run_all([case[1:] for case in cases], folder, **options), strict=True):
        try:
            assert_like_reference(*case, results)
        except AssertionError as error:
            raise AssertionError(str(case[1])) from error


def test_a_few_of_each_family(tmp_path):
    check(FAMILIES, 3, tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize("family", FAMILIES)
def test_many_of_each_family(family, tmp_path):
    check([family], 100, tmp_path, seed=1)


@pytest.mark.thorough
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_optimising_compiler_finds_nothing_to_warn_of(compiler, tmp_path):
    check(FAMILIES, 5, tmp_path, seed=2, flags=["-O2"], compiler=compiler)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name.startswith("integer")])
@pytest.mark.parametrize("count", [5, pytest.param(50, marks=pytest.mark.thorough)])
def test_integer_layers_need_no_floats(family, count):
    for graph, _ in drawn(family, count, 3):
        files = translate(graph).files
        assert "math.h" not in files["net_kernels.h"] and "float " not in files["net_weights.h"], graph


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_plain_integers_are_interpolated_and_truncated(dtype, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 40, 28)).astype(dtype)
    x[0, 1] = x.max()  # an even area stays even
    scales = [np.float32([1, 1, *pair]) for pair in [(2, 2), (3, 3), (0.75, 1.5)]]
    models = [one_node("Resize", [x, None, each], constants=[2], mode="linear") for each in scales]
    cases = [(ax.load_onnx(model), feeds) for model, feeds in models]
    for (graph, feeds), (y,) in zip(cases, run_all(cases, tmp_path), strict=True):
        assert_same(y, run(graph, feeds)[0])


@pytest.mark.parametrize("scheme", ["pow2", "affine"])
def test_the_c_for_a_bias_of_zeros_and_a_shuffle_of_pixels_is_integer_at_16_bits(scheme, tmp_path):
    text = "a = Conv(x, w)  s = DepthToSpace<blocksize = 2>(a)  t = Add(s, zeros)  y = Conv(t, v)"
    weights = {"w": noise(4, 2, 1, 1) / 9, "zeros": np.zeros(8, np.float32), "v": noise(1, 1, 1, 1)}
    graph = ax.load_onnx(parse(f"g (float[1,2,4,4] x) => (float[1,1,8,8] y) {{ {text} }}", **weights))
    feeds = {"x": noise(1, 2, 4, 4)}
    quantized = ax.quantize(graph, [feeds], 16, scheme=scheme, calibration="minmax")
    assert translate(quantized).files["net.c"].count('"float32"') == 2  # its input and its output
    ((y,),), (expected,) = run_all([(quantized, feeds)], tmp_path), run_ort(ax.export_onnx(quantized), feeds)
    assert_close(y, expected, 2e-4)


def exported(model):
    """Its graph, or None if it is refused."""
    try:
        translate(graph := ax.load_onnx(model))
    except ax.UnsupportedError:
        return None
    return graph


def with_constants(case):
    """All inputs but the first are weights."""
    model, (inputs, _) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
    pairs = list(zip(inputs, model.graph.input, strict=False))[1:]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, formal.name) for x, formal in pairs)
    return model


@pytest.mark.thorough
def test_every_node_case_is_refused_or_right(tmp_path):
    plain, nested = [], []
    for name, case in node_cases().items():
        inputs, _ = case.data_sets[0]
        is_wanted = (
            "expanded" not in name and "attention" not in name and all(isinstance(x, np.ndarray) for x in inputs)
        )
        if is_wanted and (graph := exported(case.model) or exported(with_constants(case))):
            feeds = {value.name: x for value, x in zip(graph.required_inputs, inputs, strict=False)}
            (nested if any(node.op.bodies for node in graph.nodes) else plain).append((name, graph, feeds))
    assert len(plain) > 900 and len(nested) > 2
    results = run_all([case[1:] for case in plain], tmp_path)
    results += [list(build(translate(graph), tmp_path)(feeds).values()) for _, graph, feeds in nested]
    for (name, *_), actual in zip(plain + nested, results, strict=True):
        case = node_cases()[name]
        slack = 1e-3 if "dft" in name or "stft" in name else 0  # where sums of thousands cancel to 0
        try:
            assert_same(actual, case.data_sets[0][1], case.rtol, case.atol + slack)
        except AssertionError as error:
            raise AssertionError(name) from error


@pytest.mark.thorough
def test_every_trap_case_is_refused_or_right(tmp_path):
    done = 0
    for folder in (each.values[0] for each in trap_cases()):
        (feeds, expected), graph = next(iter(data_sets(folder))), ax.load_onnx(folder / "model.onnx")
        shapes = {value.name: feeds[value.name].shape for value in graph.required_inputs if not value.is_static}
        try:
            network = translate(graph, shapes=shapes)
        except ax.UnsupportedError:
            continue
        if feeds.keys() == {port.name for port in network.inputs}:
            results = build(network, tmp_path, flags=[])(feeds)
            assert_same({name: results[name] for name in expected}, expected, rtol=1e-4, atol=1e-6)
            done += 1
    assert done > 45


def test_the_manual_names_every_operator_that_has_a_rule():
    page = (Path(__file__).parents[2] / "docs/c.md").read_text(encoding="utf-8")
    section = page.partition("\n## Operators")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| \w[^|]*\| (.*) \|$", section, re.MULTILINE)
    named = re.findall(r"\b[A-Z]\w+", re.sub(r"\(.*?\)", "", " ".join(cells)))
    assert sorted(named) == sorted(op.onnx_name for op in RULES if not issubclass(op, FixedPoint))

"""The tuned convolutions and dense layers, on seeded shapes: with Arm's DSP intrinsics, without, and in float."""

from dataclasses import replace

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.export_c.exporting import translate, write
from aidge_onnx.export_c.proof.running import run_example, shown_tensors
from tests.support.c_programs import SANITIZED, STRICT, board, build, compile_c, side_by_side
from tests.support.models import assert_close, assert_same, parse

# The intrinsics as Arm's manual defines them, so that the sanitizers can watch the code that calls them.
ACLE = """
#include <stdint.h>
#define LOW(x) ((int16_t)(x))
#define HIGH(x) ((int16_t)((x) >> 16))
#define PAIR(low, high) ((int32_t)((uint16_t)(low) | (uint32_t)(uint16_t)(high) << 16))
#define __sxtab16(a, b) PAIR(LOW(a) + (int8_t)(b), HIGH(a) + (int8_t)((b) >> 16))
#define __uxtab16(a, b) PAIR(LOW(a) + (uint8_t)(b), HIGH(a) + (uint8_t)((b) >> 16))
#define __sxtb16(b) __sxtab16(0, b)
#define __smlabb(a, b, sum) (LOW(a) * LOW(b) + (sum))
#define __smlatt(a, b, sum) (HIGH(a) * HIGH(b) + (sum))
#define __smlad(a, b, sum) __smlabb(a, b, __smlatt(a, b, sum))
"""


def layer(random, kind):
    """The operator's text, and the shapes of its input and its weights, whose channels come first."""

    def among(*numbers):
        return int(random.choice(numbers))

    channels, filters = among(1, 2, 3, 4, 5, 8, 12, 13), among(1, 2, 3, 4, 7, 8)
    if kind == "dense":
        depth = among(1, 3, 4, 6, 32, 41)
        return "Gemm<transB=1>", (among(1, 1, 1, 2, 5, 8), depth), (filters, depth)
    kernel, strides, dilations = ([among(1, 1, 2, 3) for _ in "yx"] for _ in range(3))
    pads = [among(0, 0, 1, 2, 5) for _ in range(4)]  # the widest leave whole windows outside the image
    if among(0, 0, 0, 1):
        kernel, strides, dilations, pads = [1, 1], [1, 1], [1, 1], [0] * 4
    least = (
        max(1, (k - 1) * d + 1 - pads[i] - pads[i + 2]) for i, (k, d) in enumerate(zip(kernel, dilations, strict=True))
    )
    shape = (among(1, 1, 2), channels, *(size + among(0, 1, 4, 9) for size in least))
    group, w = (channels, (channels, 1, *kernel)) if kind == "depthwise" else (1, (filters, channels, *kernel))
    return f"Conv<group={group}, strides={strides}, dilations={dilations}, pads={pads}>", shape, w


def integer_case(random, kind):
    """Its scales are powers of two, so that ties are common and the reference is exact."""
    op, shape, w = layer(random, kind)
    dtype, w_dtype = random.choice(["int8", "uint8"], 2)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    w_zero = 128 * (w_dtype == "uint8")
    reach = int(random.choice([2, 128]))  # small weights go with factors of 1/4 and more
    w_scales = 2.0 ** -random.integers(*((0, 4) if reach == 2 else (7, 11)), w[0] if random.integers(2) else ())
    weights = {
        "w": (random.integers(-reach, reach, w) + w_zero).astype(w_dtype),
        "b": random.integers(-40 * reach, 40 * reach, w[0], np.int32),
        "ws": w_scales.astype(np.float32),
        "wz": np.full(w_scales.shape, w_zero, w_dtype),
        "one": np.float32(1),
        "xz": random.choice([low, high, low + 100]).astype(dtype),
        "yz": random.integers(low, high + 1, dtype=dtype),
    }
    text = f"""g ({dtype}{list(shape)} x) => (y) {{
        xr = DequantizeLinear(x, one, xz)  wr = DequantizeLinear<axis=0>(w, ws, wz)
        br = DequantizeLinear<axis=0>(b, ws)  sums = {op}(xr, wr, br)
        yr = {random.choice(["Relu", "Identity"])}(sums)  y = QuantizeLinear(yr, one, yz) }}"""
    return parse(text, **weights), random.integers(low, high + 1, shape, dtype)


def float_case(random, kind):
    op, shape, w = layer(random, kind)
    x, weights, bias = (random.standard_normal(each, np.float32) for each in (shape, w, w[0]))
    if not random.integers(4):  # it must reach the results that read it, and no others
        x.flat[random.integers(x.size)] = np.nan
    text = f"g (float{list(shape)} x) => (y) {{ s = {op}(x, w, b)  y = {random.choice(['Relu', 'Identity'])}(s) }}"
    return parse(text, w=weights, b=bias), x


def drawn(make, count, seed):
    """One network of many layers, its inputs, and the reference's outputs."""
    random = np.random.default_rng(seed)
    cases = [make(random, kind) for kind in ("conv", "depthwise", "dense") for _ in range(count)]
    graph = side_by_side([ax.load_onnx(model) for model, _ in cases])
    feeds = {f"{number}:x": x for number, (_, x) in enumerate(cases)}
    return translate(graph), feeds, ax.Scheduler(graph, "reference").forward(feeds)


def products_of(network):
    return {kernel for layer in network.layers for kernel in layer.kernels if not kernel.startswith("copy")}


@pytest.fixture(scope="module", params=[12, pytest.param(120, marks=pytest.mark.thorough)])
def integers(request):
    network, feeds, expected = drawn(integer_case, request.param, request.param)
    assert products_of(network) == {
        f"{kind}_{word}" for kind in ("conv", "depthwise", "dense") for word in ("s8", "u8")
    }
    return network, feeds, expected


@pytest.mark.parametrize("macros", [[], ["-D__ARM_FEATURE_DSP", "-D__ARM_FEATURE_SIMD32"]], ids=["portable", "dsp"])
def test_integers_are_exact_and_stay_within_their_arrays(integers, macros, tmp_path):
    network, feeds, expected = integers
    (tmp_path / "arm_acle.h").write_text(ACLE)
    assert_same(build(network, tmp_path, [*SANITIZED, "-I.", *macros])(feeds), expected)


@pytest.mark.thorough
def test_on_the_board_the_dsp_gives_the_same_in_fewer_instructions(integers):
    (network, feeds, expected), tuned = integers, board(*STRICT)
    portable = replace(tuned, compiler=[*tuned.compiler, "-U__ARM_FEATURE_DSP"])
    shown = shown_tensors(network, tuned, feeds)
    assert_same({name: shown[name] for name in expected}, expected)
    fast, slow = (run_example(network, target, feeds) for target in (tuned, portable))
    assert fast.field("checksum") == slow.field("checksum")
    assert int(fast.field("instructions")) < int(slow.field("instructions"))


@pytest.mark.parametrize("count", [12, pytest.param(120, marks=pytest.mark.thorough)])
def test_floats(count, tmp_path):
    network, feeds, expected = drawn(float_case, count, count)
    assert products_of(network) == {"conv_f32", "depthwise_f32", "dense_f32"}
    for name, y in build(network, tmp_path)(feeds).items():
        assert_close(y, expected[name], 1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("make", [integer_case, float_case])
@pytest.mark.parametrize("kind", ["conv", "depthwise", "dense"])
def test_a_kernel_with_one_caller_gives_no_warning_once_its_sizes_are_known(make, kind, tmp_path):
    compiler, *flags = board().compiler
    random = np.random.default_rng(0)
    for _ in range(12):
        write(translate(ax.load_onnx(make(random, kind)[0])), tmp_path)
        compile_c(tmp_path, *flags, "-S", "net.c", compiler=compiler)

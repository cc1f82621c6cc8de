"""Make the example models: `python -m models.make [FOLDER]`. Their weights are seeded random numbers, not trained."""

import sys
from pathlib import Path

import numpy as np

import aidge_onnx as ax
from aidge_onnx import ops


def add_random(graph, name, shape, *, spread, centre=0.0):
    """A weight that depends on its name alone. NumPy keeps RandomState's numbers the same in every version."""
    numbers = np.random.RandomState(list(name.encode())).uniform(centre - spread, centre + spread, shape)
    return graph.add_weight(name, numbers.astype(np.float32))


def digits_cnn():
    """A classifier of 8 x 8 images into 10 classes."""
    graph = ax.Graph("digits_cnn")
    x = graph.add_input("image", "float32", ["batch", 1, 8, 8])
    for n, (before, after) in enumerate([(1, 8), (8, 16)], 1):
        weight = add_random(graph, f"conv{n}.weight", (after, before, 3, 3), spread=(9 * before / 6) ** -0.5)
        bias = add_random(graph, f"conv{n}.bias", after, spread=0.1)
        x = graph.add(ops.Conv(kernel_shape=(3, 3), pads=(1, 1, 1, 1)), x, weight, bias, name=f"conv{n}")
        centres = {"scale": 1, "bias": 0, "mean": 0, "variance": 1}
        statistics = [add_random(graph, f"norm{n}.{k}", after, spread=0.2, centre=v) for k, v in centres.items()]
        x = graph.add(ops.BatchNormalization(), x, *statistics, name=f"norm{n}")
        x = graph.add(ax.LeakyReLU(negative_slope=0.1), x, name=f"act{n}")
        x = graph.add(ops.MaxPool(kernel_shape=(2, 2), strides=(2, 2)), x, name=f"pool{n}")
    x = graph.add(ops.Flatten(), x, name="flatten")
    weight, bias = add_random(graph, "fc.weight", (10, 64), spread=0.2), add_random(graph, "fc.bias", 10, spread=0.1)
    x = graph.add(ops.Gemm(transB=True), x, weight, bias, name="fc")
    graph.add_output(graph.add(ops.Softmax(), x, name="softmax"), "probabilities")
    return graph


def preprocess():
    """Two of four bytes, as floats."""
    steps = [ax.Cast(to="float32"), ax.Slice(starts=[1], ends=[3], axes=[1]), ax.LeakyReLU(negative_slope=0.1)]
    return ax.sequential([*steps, ax.ReLU()], dtype="uint8", shape=["batch", 4])


def looped_transformer(width=16):
    """One transformer block that a Loop applies `steps` times, and an If that may normalise the result."""
    graph = ax.Graph("looped_transformer")
    tokens = graph.add_input("tokens", "float32", ["batch", "length", width])
    steps = graph.add_weight("steps", np.array(3))

    def dense(into, name, x, before=width, after=width):
        weight = add_random(graph, f"{name}.weight", (before, after), spread=before**-0.5)
        return into.add(ops.MatMul(), x, weight, name=name)

    def norm(into, name, x):
        scale = add_random(graph, f"{name}.scale", width, spread=0.2, centre=1)
        return into.add(ops.LayerNormalization(), x, scale, name=name)

    body = graph.subgraph("block")
    body.add_input("step", "int64", [])
    body.add_output(body.add(ops.Identity(), body.add_input("running", "bool", []), name="keep_running"))
    x = body.add_input("x", "float32", ["batch", "length", width])
    normed = norm(body, "norm1", x)
    query, key, value = (dense(body, name, normed) for name in ("query", "key", "value"))
    key = body.add(ops.Transpose(perm=(0, 2, 1)), key, name="transpose")
    scores = body.add(
        ops.Mul(), body.add(ops.MatMul(), query, key, name="scores"), np.float32(width**-0.5), name="scale"
    )
    attended = body.add(ops.MatMul(), body.add(ops.Softmax(), scores, name="softmax"), value, name="attend")
    x = body.add(ops.Add(), x, dense(body, "project", attended), name="residual1")
    hidden = body.add(ops.Gelu(), dense(body, "up", norm(body, "norm2", x), after=2 * width), name="gelu")
    body.add_output(body.add(ops.Add(), x, dense(body, "down", hidden, before=2 * width), name="residual2"))
    x = graph.add(ops.Loop(body), steps, np.array(True), tokens, name="loop")

    normalised, plain = graph.subgraph("normalised"), graph.subgraph("plain")
    normalised.add_output(norm(normalised, "final_norm", x))
    plain.add_output(plain.add(ops.Identity(), x, name="unchanged"))
    choice = graph.add(ops.If(normalised, plain), graph.add_input("normalise", "bool", []), name="choose")
    graph.add_output(choice, "features")
    return graph


def decoder_int4():
    """A language model of one layer and 100 words, in 4 bits, as onnxruntime-genai's builder writes one."""
    graph, words, width, features, block = ax.Graph("decoder_int4"), 100, 64, 32, 32
    ids = graph.add_input("input_ids", "int64", ["batch", "new"])
    mask = graph.add_input("attention_mask", "int64", ["batch", "total"])
    past = [graph.add_input(f"past.{part}", "float32", ["batch", 1, "old", features]) for part in ("key", "value")]

    def packed(name, *shape):
        codes = np.random.RandomState(list(name.encode())).randint(0, 256, shape, np.uint8)
        scales = add_random(graph, f"{name}.scales", (shape[0], width // block), spread=0.02, centre=0.04)
        return graph.add_weight(f"{name}.codes", codes), scales

    def dense(name, x, columns):
        op = ops.MatMulNBits(K=width, N=columns, block_size=block)
        return graph.add(op, x, *packed(name, columns, width // block, block // 2), name=name)

    codes, scales = packed("embed", words, width // 2)
    x = graph.add(ops.GatherBlockQuantized(block_size=block), codes, ids, scales, name="embed")
    last = graph.add(ops.Sub(), graph.add(ops.ReduceSum(keepdims=False), mask, [1]), np.array(1))
    total = graph.add(ops.Gather(), graph.add(ops.Shape(), mask), np.array(1))
    counts = [graph.add(ops.Cast(np.dtype("int32")), count) for count in (last, total)]
    angles = np.outer(np.arange(128), 0.6 ** np.arange(features // 2))
    tables = [graph.add_weight(f.__name__, f(angles).astype(np.float16).astype(np.float32)) for f in (np.cos, np.sin)]
    inputs = [dense("qkv", x, width + 2 * features), None, None, *past, *counts, *tables]
    op = ops.GroupQueryAttention(num_heads=width // features, kv_num_heads=1, do_rotary=1)
    attended, keys, values = graph.add_node(op, inputs, 3, name="attention").results
    gain = add_random(graph, "norm.gain", width, spread=0.2, centre=1)
    x = graph.add(ops.SkipSimplifiedLayerNormalization(), x, attended, gain, name="norm")
    for name, value in {"logits": dense("head", x, words), "present.key": keys, "present.value": values}.items():
        graph.add_output(value, name)
    return graph


MODELS = [digits_cnn, preprocess, looped_transformer, decoder_int4]

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for make in MODELS:
        ax.export_onnx(make(), folder / f"{make.__name__}.onnx")

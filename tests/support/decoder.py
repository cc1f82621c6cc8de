"""A small decoder, in the form that onnxruntime-genai's builder gives one."""

import numpy as np
import onnx
from onnx import numpy_helper

FEATURES, WORDS = 48, 40
"""Of a head, which no other size gives away, and of the vocabulary."""
_TEXT = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
decoder (int64[batch, new] ids, int64[batch, total] mask, float[batch, 1, old, size] k, float[batch, 1, old, size] v)
=> (float[batch, new, 40] logits, float[batch, 1, total, size] keys, float[batch, 1, total, size] values)
<int64[1] ones = {1}, int64 one = {1}> {
    lengths = ReduceSum<keepdims = 0>(mask, ones)
    last = Sub(lengths, ones)
    last32 = Cast<to = 6>(last)
    shape = Shape(mask)
    count = Gather(shape, one)
    count32 = Cast<to = 6>(count)
    x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, table_scales)
    normal = SimplifiedLayerNormalization(x, gain)
    qkv = com.microsoft.MatMulNBits<K = 96, N = 192, block_size = 32, accuracy_level = 4>(normal, w, w_scales)
    y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
        qkv, , , k, v, last32, count32, cos, sin
    )
    z = com.microsoft.SkipSimplifiedLayerNormalization(x, y, gain)
    logits = com.microsoft.MatMulNBits<K = 96, N = 40, block_size = 32, accuracy_level = 4>(z, head, table_scales)
}"""


def decoder(accuracy_level=4):
    random, angles = np.random.default_rng(0), np.outer(np.arange(100), 0.7 ** np.arange(FEATURES // 2))
    table, w = (random.integers(0, 256, (rows, 3, 16), np.uint8) for rows in (WORDS, 192))
    scales = {
        name: random.uniform(0.01, 0.04, (rows, 3)) for name, rows in (("table_scales", WORDS), ("w_scales", 192))
    }
    floats = scales | {"gain": np.ones(96), "cos": np.cos(angles), "sin": np.sin(angles)}
    weights = {name: np.float32(x) for name, x in floats.items()} | {"table": table.reshape(WORDS, -1), "head": table}
    model = onnx.parser.parse_model(_TEXT.replace("accuracy_level = 4", f"accuracy_level = {accuracy_level}"))
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in (weights | {"w": w}).items())
    return model


def tokens(new, old, batch=1):
    random = np.random.default_rng([new, old])
    k, v = random.standard_normal((2, batch, 1, old, FEATURES), np.float32)
    return {
        "ids": random.integers(0, WORDS, (batch, new)),
        "mask": np.ones((batch, old + new), np.int64),
        "k": k,
        "v": v,
    }

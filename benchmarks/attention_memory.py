"""The memory that a call of attention takes as the length grows, beside onnxruntime's, on two threads. Linux only.

    python benchmarks/attention_memory.py

A figure is how far resident memory peaks above where it stood after a call at 16 tokens, inputs included.
The exit status is 1 if ours grows faster than the length, by more than half.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx.parser

LENGTHS = 512, 1024, 2560, 5120
HEADS, FEATURES = 6, 64
FLAT, SPLIT = f"float[1,n,{HEADS * FEATURES}]", f"float[1,{HEADS},n,{FEATURES}]"
FORMS = {
    "Attention, causal": f"({SPLIT} q, {SPLIT} k, {SPLIT} v) => (y) {{ y = Attention<is_causal=1>(q, k, v) }}",
    "GroupQueryAttention": f"""({FLAT} q, float[1,n,128] k, float[1,n,128] v) => (y, keys, values)
        <int32[1] one = {{1}}> {{
        length = Shape<start=1, end=2>(q)  total = Cast<to=6>(length)  last = Sub(total, one)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads=2>
            (q, k, v, "", "", last, total) }}""",
    "MultiHeadAttention, unidirectional": f"""({FLAT} q, {FLAT} k, {FLAT} v) => (y) {{
        y = com.microsoft.MultiHeadAttention<num_heads={HEADS}, unidirectional=1>(q, k, v) }}""",
    "MatMul, Softmax, MatMul": f"""({SPLIT} q, {SPLIT} k, {SPLIT} v, float[1,1,1,n] mask) => (y) <float root = {{8}}> {{
        t = Transpose<perm=[0,1,3,2]>(k)  raw = MatMul(q, t)  scaled = Div(raw, root)  scores = Add(scaled, mask)
        weights = Softmax(scores)  y = MatMul(weights, v) }}""",
    "The same with Trilu, Where and IsNaN": f"""({SPLIT} q, {SPLIT} k, {SPLIT} v) => (y)
        <float zero = {{0}}, float one = {{1}}, float never = {{-inf}}> {{
        n = Shape<start=2, end=3>(q)  square = Concat<axis=0>(n, n)  ones = Expand(one, square)
        seen = Trilu<upper=0>(ones)  later = Equal(seen, zero)  mask = Where(later, never, zero)
        t = Transpose<perm=[0,1,3,2]>(k)  raw = MatMul(q, t)  scores = Add(raw, mask)  weights = Softmax(scores)
        empty = IsNaN(weights)  kept = Where(empty, zero, weights)  y = MatMul(kept, v) }}""",
}
CALL = """
import sys, numpy, onnx
path, runtime, length = sys.argv[1:]
dims = {x.name: x.type.tensor_type.shape.dim for x in onnx.load(path).graph.input}

def call(length):
    numbers = numpy.random.default_rng(0)
    feeds = {name: numbers.random([d.dim_value or length for d in own], "f") for name, own in dims.items()}
    if runtime == "ours":
        import aidge_onnx as ax
        return ax.Scheduler(ax.load_onnx(path), threads=2).forward(feeds)
    import onnxruntime as ort
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    return ort.InferenceSession(path, options).run(None, feeds)

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

call(16)
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # the peak starts anew
before = peak()
call(int(length))
print(peak() - before)
"""


def rise(path, runtime, length):
    return int(subprocess.check_output([sys.executable, "-c", CALL, path, runtime, str(length)])) / 1024


def growth(path, runtime):
    """Ours is taken on a second run, which finds its kernels in the cache: LLVM's memory would blur the figure."""
    runs = 2 if runtime == "ours" else 1
    return [[rise(path, runtime, length) for _ in range(runs)][-1] for length in LENGTHS]


def main():
    print("| MB, ours / ORT | " + " | ".join(f"{n:,} tokens" for n in LENGTHS) + " |\n|---|" + "--:|" * len(LENGTHS))
    in_step = True
    with tempfile.TemporaryDirectory() as scratch:
        for form, text in FORMS.items():
            header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]> g '
            onnx.save(onnx.parser.parse_model(header + text), path := Path(scratch) / "model.onnx")
            ours, theirs = growth(path, "ours"), growth(path, "onnxruntime")
            print(f"| {form} | " + " | ".join(f"{a:.1f} / {b:.0f}" for a, b in zip(ours, theirs, strict=True)) + " |")
            in_step &= ours[-1] / ours[0] <= 1.5 * LENGTHS[-1] / LENGTHS[0]
    return 0 if in_step else 1


if __name__ == "__main__":
    sys.exit(main())

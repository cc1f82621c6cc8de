"""The memory that a call of attention takes as the length grows, beside onnxruntime's, on two threads. Linux only.

    python benchmarks/attention_memory.py

A figure is how far the peak of a new process rises above that of the same model at 16 tokens, inputs included.
The exit status is 1 if ours grows faster than the length, by more than half.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx.parser

LENGTHS = 512, 1024, 2560, 5120
HEADS, FEATURES = 12, 64
FLAT, SPLIT = f"float[1,n,{HEADS * FEATURES}]", f"float[1,{HEADS},n,{FEATURES}]"
FORMS = {
    "Attention, causal": f"({SPLIT} q, {SPLIT} k, {SPLIT} v) => (y) {{ y = Attention<is_causal=1>(q, k, v) }}",
    "GroupQueryAttention": f"""({FLAT} q, float[1,n,256] k, float[1,n,256] v) => (y, keys, values)
        <int32[1] one = {{1}}> {{
        length = Shape<start=1, end=2>(q)  total = Cast<to=6>(length)  last = Sub(total, one)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads=4>
            (q, k, v, "", "", last, total) }}""",
    "MultiHeadAttention, unidirectional": f"""({FLAT} q, {FLAT} k, {FLAT} v) => (y) {{
        y = com.microsoft.MultiHeadAttention<num_heads={HEADS}, unidirectional=1>(q, k, v) }}""",
    "MatMul, Softmax, MatMul": f"""({SPLIT} q, {SPLIT} k, {SPLIT} v, float[1,1,1,n] mask) => (y) <float root = {{8}}> {{
        t = Transpose<perm=[0,1,3,2]>(k)  raw = MatMul(q, t)  scaled = Div(raw, root)  scores = Add(scaled, mask)
        weights = Softmax(scores)  y = MatMul(weights, v) }}""",
}
CALL = """
import sys, numpy, onnx
path, runtime, length = sys.argv[1:]
dims = {x.name: x.type.tensor_type.shape.dim for x in onnx.load(path).graph.input}
numbers = numpy.random.default_rng(0)
feeds = {name: numbers.random([d.dim_value or int(length) for d in own], "f") for name, own in dims.items()}
if runtime == "ours":
    import aidge_onnx as ax
    ax.Scheduler(ax.load_onnx(path), threads=2).forward(feeds)
else:
    import onnxruntime as ort
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    ort.InferenceSession(path, options).run(None, feeds)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def peak(path, runtime, length):
    return int(subprocess.check_output([sys.executable, "-c", CALL, path, runtime, str(length)])) / 1024


def growth(path, runtime):
    """Ours is taken on a second run, which finds its kernels in the cache: LLVM's memory would blur the figure."""
    runs = 2 if runtime == "ours" else 1
    base, *peaks = ([peak(path, runtime, length) for _ in range(runs)][-1] for length in (16, *LENGTHS))
    return [each - base for each in peaks]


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

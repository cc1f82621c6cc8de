"""Time `aidge-onnx reduce` on ten faults in real models, and run the script that it writes for each.

Run `python benchmarks/reducing.py`, with the models in $AIDGE_ONNX_CORPUS. The faults are those of
`planted_faults.py`; here each is in a plugin's kernel for `cpu`, and so in every node of its operator. The exit status
is 1 if a case has more than 3 nodes, takes more than a minute, or does not show its fault.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from corpus import CORPUS

CASES = [
    ("nanodet_m", "LeakyReLU", "slope"),
    ("nanodet_m", "Resize", "stale_row"),
    ("minilm_fp32", "Erf", "float16"),
    ("silero_vad", "Sqrt", "one_nan"),
    ("resnet18", "MaxPool", "padding"),
    ("yunet_n_dynamic", "Conv", "padding"),
    ("fastestdet", "Sigmoid", "swapped_axis"),
    ("micro_kws_qdq", "QuantizeLinear", "rounding"),
    ("ppocr_v4_det", "ConvTranspose", "float16"),
    ("magika", "Reciprocal", "slope"),
]
PLUGIN = """
import sys
sys.path.append({folder!r})
import aidge_onnx as ax
import planted_faults

ax.register_forward(ax.ops.{operator}, "cpu")(planted_faults.{fault})
"""


def reduce(name, operator, fault, scratch):
    (plugin := scratch / "plugin.py").write_text(
        PLUGIN.format(folder=str(Path(__file__).absolute().parent), operator=operator, fault=fault)
    )
    model, case, start = CORPUS / name / "model.onnx", scratch / "case", time.monotonic()
    arguments = "reduce", model, "--inputs", model.with_name("inputs.npz"), "--plugin", plugin, "-o", case
    subprocess.run([sys.executable, "-m", "aidge_onnx", *arguments], stdout=subprocess.DEVNULL, check=True)
    seconds, nodes = time.monotonic() - start, len(onnx.load(case / "model.onnx").graph.node)
    shown = subprocess.run([sys.executable, case / "reproduce.py"], capture_output=True, text=True)
    return nodes, seconds, shown.returncode == 1 and shown.stdout.startswith("FAULT")


def main():
    print("| Model | Operator | Fault | Nodes left | Seconds | The script shows it |\n|---|---|---|--:|--:|---|")
    met = True
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            nodes, seconds, shows = reduce(*case, Path(scratch))
        print(f"| {' | '.join(case)} | {nodes} | {seconds:.1f} | {'yes' if shows else 'no'} |", flush=True)
        met &= nodes <= 3 and seconds <= 60 and shows
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())

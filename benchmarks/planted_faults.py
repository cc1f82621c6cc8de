"""Plant one fault at a time in real models, and count how often `compare` names the right node.

Run `python benchmarks/planted_faults.py [--each N] [--backend B] [MODEL...]`. A model is a folder with `model.onnx`
and `inputs.npz`; by default they are the small ones in $AIDGE_ONNX_CORPUS. One node, drawn by operator and then by
position, is pinned to a backend whose kernel is wrong. A draw that changes no element of that node's result plants
nothing, and is drawn again. The peer is `np.allclose(rtol=1e-3, atol=1e-5)` on the final outputs of `reference`, which
counts as noticing if it passes without the fault and fails with it. The exit status is 1 below 99%.
"""

import argparse
import random
import sys
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from corpus import CORPUS

import aidge_onnx as ax
from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.check.oracle.session import Oracle
from aidge_onnx.core.printing import labels

SMALL = """basic_pitch dtln_2 fastestdet gtcrn magika micro_kws_qdq micro_kws_qoperator mnist_cntk nanodet_m plcmos
ppocr_v4_det silero_vad squeezenet_fp16 tflm_hello_world ultraface_rfb320 yunet_n_dynamic"""


def kernel(op, *inputs):
    """The first result of the reference kernel."""
    right = FORWARD.own(op, "reference", (inputs[0].dtype, None))
    result = right.function(op, *inputs, **{key: {"outputs": 1}.get(key) for key in right.keywords})
    return np.asarray(result[0] if isinstance(result, tuple) else result)


def slope(op, x, *rest):
    """The slope where the operator has one, and otherwise a gain."""
    if isinstance(op, ax.LeakyReLU):
        return kernel(op.replace(negative_slope=op.negative_slope * 1.01), x)
    y = kernel(op, x, *rest)
    return y * y.dtype.type(1.01) if y.dtype.kind == "f" else y


def stale_row(op, *inputs):
    """The last row still holds the one before it."""
    y = np.array(kernel(op, *inputs))
    if y.ndim >= 2 and y.shape[-2] >= 2 and y.dtype != np.int64:  # int64 is a shape or an index
        y[..., -1, :] = y[..., -2, :]
    return y


def float16(op, *inputs):
    y = kernel(op, *inputs)
    return y.astype(np.float16).astype(y.dtype) if y.dtype.kind == "f" else y


def one_nan(op, *inputs):
    y = np.array(kernel(op, *inputs))
    if y.dtype.kind == "f" and y.size:
        y.flat[y.size // 3] = np.nan
    return y


def padding(op, *inputs):
    """One more at the start of the last axis, and one fewer at its end."""
    if pads := list(getattr(op, "pads", None) or ()):
        pads[len(pads) // 2 - 1] += pads[-1] > 0
        pads[-1] -= pads[-1] > 0
    return kernel(op.replace(pads=pads) if pads else op, *inputs)


def swapped_axis(op, *inputs):
    y = kernel(op, *inputs)
    return y.swapaxes(-1, -2).reshape(y.shape) if y.ndim >= 2 and y.dtype != np.int64 else y


def rounding(op, x, *rest):
    """Rounding where it should truncate, or the other way round."""
    if isinstance(op, ax.ops.QuantizeLinear) and rest[0].size == 1:
        return kernel(op, np.trunc(x / rest[0]) * rest[0], *rest)
    if isinstance(op, ax.ops.Div) and x.dtype.kind == "i":
        return np.asarray(np.rint(x / rest[0]), x.dtype)
    truncates = isinstance(op, ax.Cast) and x.dtype.kind == "f" and op.to.kind in "iu"
    return kernel(op, np.rint(x) if truncates else x, *rest)


FAULTS = {
    "a slope off by 1%": (slope, None),
    "a stale last row": (stale_row, None),
    "a pass through float16": (float16, None),
    "one NaN": (one_nan, None),
    "padding off by one": (padding, {"AveragePool", "Conv", "MaxPool", "QLinearConv"}),
    "a swapped axis": (swapped_axis, None),
    "rounding for truncation": (rounding, {"Cast", "Div", "QuantizeLinear"}),
}


class Subject:
    def __init__(self, folder, backend):
        self.graph, self.backend = ax.load_onnx(folder / "model.onnx"), backend
        self.feeds = dict(np.load(folder / "inputs.npz"))
        self.expected = Oracle(folder / "model.onnx").run(self.feeds)
        self.is_close_without_fault = self.is_close()
        self.nodes = defaultdict(list)
        for node in self.graph.all_nodes():
            plain = len(node.outputs) == 1 and not node.op.bodies and node.op_type != "Constant"
            if plain and FORWARD.serves(node.op, "reference"):
                self.nodes[node.op_type].append(node)

    def is_close(self):
        try:
            outputs = ax.Scheduler(self.graph, "reference").forward(self.feeds)
            return all(np.allclose(outputs[name], y, rtol=1e-3, atol=1e-5) for name, y in self.expected.items())
        except (ax.AidgeError, ValueError):
            return False


def plant(node, fault):
    """Pin the node to a wrong kernel. The list that is returned fills as that kernel changes results."""
    changes = []

    @ax.register_forward(type(node.op), "planted")
    def wrong(op, *inputs):
        y = fault(op, *inputs)
        stored = node.results[0].dtype or y.dtype  # float16 is calculated in float32, and rounded afterwards
        if not np.array_equal(y.astype(stored), kernel(op, *inputs).astype(stored), equal_nan=True):
            changes.append(op)
        return y

    node.backend = "planted"
    return changes


def trial(subject, node, fault):
    """The label that `compare` blames and whether allclose notices, or None if the fault changes nothing."""
    changes = plant(node, fault)
    try:
        noticed = not subject.is_close() and subject.is_close_without_fault
        if not changes:
            return None
        blamed = ax.compare(subject.graph, subject.feeds, subject.backend).faults
        return [result.label for result in blamed], noticed
    finally:
        node.backend = None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=[CORPUS / name for name in SMALL.split()])
    parser.add_argument("--each", type=int, default=30, help="faults of each kind")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    subject_in, draw = cache(lambda folder: Subject(folder, arguments.backend)), random.Random(arguments.seed)
    counts, tried = defaultdict(Counter), set()
    for kind, (fault, operators) in FAULTS.items():
        print(f"Planting {kind}", file=sys.stderr)
        for _ in range(100 * arguments.each):
            subject = subject_in(folder := draw.choice(arguments.models))
            choices = sorted(subject.nodes.keys() & (operators or subject.nodes.keys()))
            if not choices or counts[kind]["planted"] == arguments.each:
                continue
            node = draw.choice(subject.nodes[draw.choice(choices)])
            if (kind, node) not in tried and (outcome := trial(subject, node, fault)):
                blamed, noticed = outcome
                label = labels(subject.graph)[node]
                counts[kind].update(planted=1, named=blamed[:1] == [label], alone=blamed == [label], allclose=noticed)
                if blamed != [label]:
                    print(f"{kind} at {label} ({node.op_type}) of {folder.name}: blamed {blamed}", file=sys.stderr)
            tried.add((kind, node))
    counts["all"] = total = sum(counts.values(), Counter())
    print("| Fault | Planted | First fault is that node | And no other is blamed | `np.allclose` notices |")
    print("|---|--:|--:|--:|--:|")
    for kind, count in counts.items():
        print(f"| {kind} | {count['planted']} | {count['named']:d} | {count['alone']:d} | {count['allclose']:d} |")
    return int(total["named"] < 0.99 * total["planted"])


if __name__ == "__main__":
    sys.exit(main())

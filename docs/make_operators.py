"""Print the page operators.md from the registry: `python -m docs.make_operators > docs/operators.md`."""

import inspect
from itertools import groupby

import aidge_onnx.backends.reference
import aidge_onnx.ops  # noqa: F401
from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.check.verdict.appeal.known import ENTRIES
from aidge_onnx.core.fields import fields_of
from aidge_onnx.core.operator import OPERATORS
from aidge_onnx.protos.schemas import versions

INTRODUCTION = """\
# Operators

These operators load, run and export. To see whether a model needs any other, run `aidge-onnx inspect MODEL`.
They are measured on [ONNX's node cases](measurements.md#conformance).

Each is a class in `ax.ops`, with the fields listed here. It has ONNX's name unless another is given in brackets.
"Versions" are the opsets in which ONNX changed it, and all of them are read. "Runs as" says whether the `reference`
backend has a kernel for it, or runs it as a function of other operators. Every backend falls back to those.
A function of ours rounds float16 and bfloat16 once, at its end. ONNX's own function for CausalConvWithState also rounds
before the activation.

## Where results differ from onnxruntime's

The operators that ONNX lacks, such as those of `com.microsoft`, are defined by onnxruntime's CPU kernels, and we follow
those. For all others we follow the ONNX specification. These are the differences that `check` knows and names. Each
excuses only the elements that have the specification's value, or one that a reading of it allows.

| Operators | Known difference |
|---|---|
{known}

## What is not supported

- `Gradient`. Use `Scheduler.backward` instead.
- Operators of `com.microsoft` that are not listed, and the domain `com.microsoft.nchwc`. onnxruntime writes that one
  at its highest optimisation level; save the model at `ORT_ENABLE_EXTENDED` or below.
- These features of operators of `com.microsoft`, each of which is refused by its name:
  - GroupQueryAttention: a quantized cache beside float16 or of floats, and the weights of norms;
  - Attention and QAttention: `do_rotary` and `past_present_share_buffer`, which onnxruntime's CPU provider lacks too;
  - MultiHeadAttention: packed inputs, and the output `qk` in float16;
  - LinearAttention and CausalConvWithState: `state_window`, more than one axis, and what else only a GPU runs;
  - GatedAdd: `gate_weight`;
  - MatMulNBits: widths other than 2, 4 and 8 bits, and weights that are prepacked for a GPU;
  - MoE and QMoE: a third layer, SwiGLU that is not interleaved, `use_sparse_mixer`, and codes that are floats or have
    3 bits.
- Nodes of `com.microsoft` for which onnxruntime's kernel contradicts its own description:
  - `auto_pad` SAME with dilations, or with a stride so long that onnxruntime skips the start of an axis;
  - MultiHeadAttention with a past but without both present outputs, or with beams and a bias for each;
  - RotaryEmbedding with a `scale`, and MatMulBnb4 with `transB=0`;
  - FusedMatMul with `transA` and a vector B;
  - MatMulIntegerToFloat and DynamicQuantizeMatMul with a bias and scales that are not by column;
  - a Tokenizer with a separator that matches no character.

ImageDecoder needs the extra `images`.
"""


def row(op):
    name = op.onnx_name + (f" (`{op.__name__}`)" if op.__name__ != op.onnx_name else "")
    changed = ", ".join(str(schema.version) for schema in versions(op.onnx_domain, op.onnx_name)) or "not in ONNX"
    fields = ", ".join(f"`{field.name}`" for field in fields_of(op))
    return f"| {name} | {changed} | {'kernel' if op in FORWARD.kernels else 'function'} | {fields} |"


def known_row(entry):
    return f"| {', '.join(sorted({op.onnx_name for op in entry.operators}))} | {entry.reason} |"


def page():
    ours = [op for _, op in sorted(OPERATORS.items()) if inspect.getmodule(op).__name__.startswith("aidge_onnx.")]
    lines = [INTRODUCTION.format(known="\n".join(map(known_row, ENTRIES)))]
    for domain, group in groupby(ours, lambda op: op.onnx_domain or "ai.onnx"):
        rows = list(map(row, group))
        lines += [f"## {domain}", "", "| Operator | Versions | Runs as | Fields |", "|---|---|---|---|", *rows, ""]
    return "\n".join([*lines, "`docs/make_operators.py` makes this page."])


if __name__ == "__main__":
    print(page())

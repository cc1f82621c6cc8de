"""Print the page operators.md from the registry: `python -m docs.make_operators > docs/operators.md`."""

import inspect
from itertools import groupby

import aidge_onnx.backends.reference
import aidge_onnx.ops  # noqa: F401
from aidge_onnx.backends.registry import FORWARD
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
those. For all others we follow the ONNX specification. `check` names each difference that it knows as it meets it.
Among them are:

- On x86 processors without VNNI, onnxruntime can overflow when it multiplies uint8 by int8. Our sums are exact.
  Quantizing with `reduce_range=True` avoids the overflow.
- With `ceil_mode` and `count_include_pad`, AveragePool counts the overhang of a dilated window, as ONNX's node cases
  do, and not that of any other, as onnxruntime and PyTorch do. The specification's text says neither.
- MatMulNBits never rounds its first input. With `accuracy_level` 4, onnxruntime quantizes it to 8 bits.
- A Loop with a trip count and no condition input runs to the end. onnxruntime stops when the body's condition is false.
- StringSplit without a delimiter splits at any white space, and onnxruntime only at spaces.
- The PROBIT transform is exact, and onnxruntime's is an approximation. A `post_transform` also applies to a single
  score, where onnxruntime skips some.
- A TreeEnsembleClassifier of two classes picks the higher score. onnxruntime compares one score with 0 or 0.5, which
  is the same for what skl2onnx writes, but not where leaves vote for the second class or there are two base values.
- TreeEnsembleRegressor adds the base value to a target that no leaf votes for, and onnxruntime does not.

## What is not supported

- `Gradient`. Use `Scheduler.backward` instead.
- Operators of `com.microsoft` that are not listed, and the domain `com.microsoft.nchwc`. onnxruntime writes that one
  at its highest optimisation level; save the model at `ORT_ENABLE_EXTENDED` or below.
- Rotary embeddings, packed inputs and shared caches (`past_sequence_length`, `cache_indirection`) in the attention
  operators of `com.microsoft`, MultiHeadAttention's output `qk` in float16, and `g_idx` in MatMulNBits.
- Nodes of `com.microsoft` for which onnxruntime's kernel contradicts its own description:
  - `auto_pad` SAME with dilations, or with a stride so long that onnxruntime skips the start of an axis;
  - MultiHeadAttention with a past but without both present outputs;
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


def page():
    ours = [op for _, op in sorted(OPERATORS.items()) if inspect.getmodule(op).__name__.startswith("aidge_onnx.")]
    lines = [INTRODUCTION]
    for domain, group in groupby(ours, lambda op: op.onnx_domain or "ai.onnx"):
        rows = list(map(row, group))
        lines += [f"## {domain}", "", "| Operator | Versions | Runs as | Fields |", "|---|---|---|---|", *rows, ""]
    return "\n".join([*lines, "`docs/make_operators.py` makes this page."])


if __name__ == "__main__":
    print(page())

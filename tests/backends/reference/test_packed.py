from importlib.resources import files

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops._gguf_codebooks import CODEBOOKS

import aidge_onnx as ax
from aidge_onnx.ops.packed import GGUF_BLOCKS
from tests.support.models import assert_same, one_node, run


@pytest.mark.parametrize("name", GGUF_BLOCKS)
def test_random_blocks_decode_as_in_onnx(name):
    """onnxruntime lacks the operator, so the peer is ONNX's own evaluator."""
    block = GGUF_BLOCKS[name]
    data = np.random.default_rng(0).integers(0, 256, 400 * block.nbytes, np.uint8)
    model, feeds = one_node("DequantizePacked", [data], 29, format=name, shape=[200, 2 * block.elements])
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    assert_same(run(model, feeds), expected)


def test_every_row_of_the_codebooks_is_as_onnx_defines_it():
    """ONNX gives each table as a stream of indices into its few values, the least significant bit first."""
    with (files("aidge_onnx.backends.reference.gguf") / "codebooks.npz").open("rb") as file:
        ours = {f"{name}_grid": table.tolist() for name, table in np.load(file).items()}
    theirs = {}
    for name, (width, values, bits, text) in CODEBOOKS.items():
        stream = np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8), bitorder="little")
        theirs[name] = np.take(values, stream.reshape(-1, width, bits) @ 2 ** np.arange(bits)).tolist()
    assert ours == theirs


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize(
    "form", [{"bits": 3}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 3, "group_size": 39}]
)
def test_unpack_undoes_pack(form, word):
    codes = np.random.default_rng(0).integers(0, 3, (41, 3), np.uint8)
    (packed,) = run(*one_node("Pack", [codes], 29, axis=0, output_type=word, **form))
    assert_same(run(*one_node("Unpack", [packed, np.array(41)], 29, axis=0, **form)), [codes])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Pack", [np.uint8([8])], {"bits": 3}),
        ("Pack", [np.uint8([1])], {"bits": 3, "radix": 3}),
        ("Unpack", [np.uint8([1]), np.array(9)], {"bits": 3}),
        ("Unpack", [np.uint8([243]), np.array(5)], {"radix": 3, "group_size": 5}),
        ("DequantizePacked", [np.zeros(17, np.uint8)], {"format": "gguf:q4_0", "shape": [32]}),
        ("DequantizePacked", [np.zeros(18, np.uint8)], {"format": "q4_0", "shape": [32]}),
    ],
)
def test_what_does_not_fit_is_refused(op_type, inputs, attributes):
    with pytest.raises(ax.AidgeError, match="node 'node'"):
        run(*one_node(op_type, inputs, 29, **attributes))

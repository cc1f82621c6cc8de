import dataclasses
import subprocess
import sys
import typing

import numpy as np
import onnx
import pytest
from numpy.typing import NDArray

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.core.dtypes import as_dtype
from aidge_onnx.core.fields import fields_of
from aidge_onnx.core.operator import OPERATORS
from aidge_onnx.errors import InputError
from aidge_onnx.protos.schemas import newest_schema


def test_fields_are_held_as_onnx_stores_them():
    assert ax.LeakyReLU(0.1).negative_slope == float(np.float32(0.1))
    assert ops.Transpose(np.array([1, 0])).perm == (1, 0)
    assert ax.Cast("float") == ax.Cast(np.float32) == ax.Cast(onnx.TensorProto.FLOAT)


@pytest.mark.parametrize("hint", [NDArray, NDArray[np.float32], NDArray[typing.Any] | None, np.ndarray])
def test_a_plugin_may_spell_a_tensor_field_in_any_of_numpys_ways(hint, scratch_registry):
    @ax.operator("Table", domain="my")
    class Table(ax.Operator):
        entries: hint

    entries = Table([1.0, 2.0]).entries
    assert entries.tolist() == [1, 2] and not entries.flags.writeable


def test_a_plugin_replaces_a_built_in_operator_even_as_the_first_import():
    script = """
import aidge_onnx as ax

@ax.operator(onnx="ScaledTanh")
class Mine(ax.Operator):
    pass

import onnx.parser
text = '<ir_version: 8, opset_import: ["": 7]> g(float x) => (float y) { y = ScaledTanh(x) }'
assert type(ax.load_onnx(onnx.parser.parse_model(text)).nodes[0].op) is Mine
assert ax.ops.ScaledTanh is not Mine
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_operators_are_values():
    assert len({ax.LeakyReLU(np.nan), ax.LeakyReLU(np.nan), ax.LeakyReLU(0.0), ax.LeakyReLU(-0.0)}) == 3
    assert ops.Add() != ops.Sub()
    assert ops.Elu().replace(alpha=2) == ops.Elu(2.0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        ax.LeakyReLU().negative_slope = 1


def test_repr_shows_what_differs_from_the_defaults():
    assert [repr(op) for op in (ax.LeakyReLU(), ax.LeakyReLU(0.1), ax.Cast("int8"), ops.Transpose([1, 0]))] == [
        "LeakyReLU()",
        "LeakyReLU(negative_slope=0.1)",
        "Cast(to='int8')",
        "Transpose(perm=[1, 0])",
    ]


@pytest.mark.parametrize(
    ("op_class", "fields", "message"),
    [
        (ax.LeakyReLU, {"negative_slope": "0.1"}, "negative_slope"),
        (ax.Cast, {"to": "flaot32"}, "Did you mean 'float32'"),
        (ax.Slice, {"starts": 1}, "starts"),
        (ax.Slice, {"starts": [1.5]}, "starts"),
        (ops.Pad, {"mode": "mirror"}, "'reflect'"),
        (ops.Transpose, {"perm": [1, 1]}, "each axis once"),
    ],
)
def test_a_bad_field_is_named(op_class, fields, message):
    with pytest.raises(InputError, match=message):
        op_class(**fields)


@pytest.mark.parametrize("spec", [None, 0, "float128", np.longdouble, 1.0])
def test_what_is_no_element_type_is_refused(spec):
    with pytest.raises(InputError, match="not an ONNX element type"):
        as_dtype(spec)


def test_defaults_are_those_of_the_newest_schema():
    compared = 0
    for (domain, name), op_class in OPERATORS.items():
        schema = newest_schema(domain, name)
        for field in fields_of(op_class) if schema and not domain else ():
            if field.onnx in schema.defaults:
                assert field.default == field.normalise(schema.defaults[field.onnx]), f"{name}.{field.name}"
                compared += 1
    assert compared > 100

import pytest

from aidge_onnx.inputs.shapes import split_shape


@pytest.mark.parametrize(
    ("text", "name", "dims"),
    [
        ("x=1,3,8", "x", ["1", "3", "8"]),
        ("1x3X8", "", ["1", "3", "8"]),
        ("a=b=[1 3, 8]", "a=b", ["1", "3", "8"]),
        ("x=(batch size, max_len, ?, -1)", "x", ["batch size", "max_len", "?", "-1"]),
        ("x=batchx3x8", "x", ["batch", "3", "8"]),
        ("x=x,2x", "x", ["x", "2x"]),
    ],
)
def test_the_spellings_of_a_shape(text, name, dims):
    assert split_shape(text) == (name, dims)

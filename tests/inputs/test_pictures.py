import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from aidge_onnx.inputs.pictures import Scaling
from aidge_onnx.inputs.source import InputSource

Image = pytest.importorskip("PIL.Image")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for i in range(3):
        Image.new("RGB", (9, 7), (255, 51, i)).save(f"photos/{i}.png")


def model(shape, dtype="float32"):
    return ax.sequential([ax.ops.Abs()], dtype=dtype, shape=shape)


@pytest.mark.parametrize(
    ("shape", "dtype", "scaling", "result", "pixel"),
    [
        (["n", 3, 4, 5], "float32", Scaling(), (1, 3, 4, 5), [1, 0.2, 0]),
        ([2, 4, 5, 3], "float32", Scaling("0.5", "0.5,0.1,1"), (2, 4, 5, 3), [1, -3, -0.5]),
        ([1, 3, "h", "w"], "float32", Scaling("100,1,55", None, bgr=True), (1, 3, 7, 9), [-100, 50, 200]),
        ([3, 4, 5], "float32", Scaling(None, "1/255"), (3, 4, 5), [255, 51, 0]),
        ([1, 4, 5, 3], "int8", Scaling(), (1, 4, 5, 3), [127, -77, -128]),
        ([1, 1, 4, 5], "uint8", Scaling(), (1, 1, 4, 5), [106]),
    ],
)
def test_a_picture_is_fitted_to_the_input(shape, dtype, scaling, result, pixel):
    notes = []
    (x,) = InputSource(("photos/0.png",), scaling=scaling).one(model(shape, dtype), notes.append).values()
    assert (x.shape, x.dtype) == (result, dtype) and len(notes) == 1
    channels_last = x if shape[-1] == 3 else np.moveaxis(x, -3, -1)
    np.testing.assert_allclose(channels_last.reshape(-1, len(pixel))[-1], pixel, rtol=1e-6)


@pytest.mark.parametrize(
    "command",
    [
        "quantize -o out.onnx --inputs photos",
        "convert -o out.onnx --dtype float16 --inputs photos",
        "check --inputs photos",
        "run --inputs photos/1.png",
    ],
)
def test_commands_read_pictures_and_say_how(command, capsys):
    ax.export_onnx(model([1, 3, 4, 5]), "model.onnx")
    name, *options = command.split()
    assert cli.invoke([name, "model.onnx", *options, "--mean", "127", "--std", "128", "--bgr"]) == 0
    if name != "check":
        assert (
            "5 wide and 4 high (bilinear), in BGR with the channels first, as (pixel - 127) / 128"
            in capsys.readouterr().err
        )


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ([1, 3, 4, 5], [], "Cannot read the picture 'photos/3.jpg'"),
        ([1, 1960], [], "the model has no image input"),
        ([1, 3, 4, 5], ["--mean", "1,2"], "--mean takes one number, or one for each of 3 channels"),
        ([1, 3, 4, 5], ["--std", "0"], "--std must be positive"),
    ],
)
def test_bad_input(shape, options, message, tmp_path, capsys):
    ax.export_onnx(model(shape), "model.onnx")
    (tmp_path / "photos/3.jpg").write_text("no picture")
    assert cli.invoke(["quantize", "model.onnx", "--inputs", "photos", "-o", "out.onnx", *options]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out.onnx").exists()

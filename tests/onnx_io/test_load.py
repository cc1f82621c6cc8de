"""Files that are not what they seem."""

import gzip
import io
import json
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from tests.support.models import parse


def model(nodes="y = Add (x, w)", **versions):
    return parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", **versions, w=np.float32([1, 2]))


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, VALID)
    return buffer.getvalue()


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def short_weight():
    broken = model()
    broken.graph.initializer[0].raw_data = b"1234"
    return broken.SerializeToString()


VALID = model().SerializeToString()
GRAPH_DEF = field(1, field(1, b"x") + field(2, b"Placeholder"))
HEADER = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
FILES = {
    "empty": (b"", "is empty.*again"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer.*git lfs pull"),
    "html": (b"\n\n<!DOCTYPE html>\n<html></html>", "HTML.*raw file"),
    "cut in the graph": (VALID[:40], "cut short: it has 40 bytes.*again"),
    "cut before the opsets": (VALID[: -len(model().opset_import[0].SerializeToString()) - 2], "cut short.*again"),
    "zip": (zipped("model.onnx"), "zip archive.*Unpack"),
    "gzip": (gzip.compress(VALID), "gzip archive.*Unpack"),
    "pytorch": (zipped("archive/data.pkl"), "PyTorch.*torch.onnx.export"),
    "old pytorch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch.*torch.onnx.export"),
    "graphdef": (GRAPH_DEF, "TensorFlow.*tf2onnx"),
    "savedmodel": (b"\x08\x01" + field(2, field(1, b"") + field(2, GRAPH_DEF)), "TensorFlow.*tf2onnx"),
    "keras": (b"\x89HDF\r\n\x1a\n" + bytes(50), "Keras.*tf2onnx"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(50), "TFLite.*tf2onnx"),
    "safetensors": (struct.pack("<Q", len(HEADER)) + HEADER + bytes(4), "safetensors.*no graph"),
    "ort": (b"\x14\0\0\0ORTM" + bytes(50), r"\.ort format.*\.onnx file"),
    "zeros": (bytes(100), "not an ONNX model"),
    "other json": (b'{"hidden_size": 4}', "not an ONNX model"),
    "broken text": (b"<ir_version: 8> g (float x) => (float y) { y = ", "not valid in ONNX's onnxtxt format"),
    "deep text": (b"<ir_version: 8> g (" + b"seq(" * 50_000, "brackets are more than 100 deep"),
    "cycle": (model("a = Neg (y) y = Neg (a)").SerializeToString(), "cycle.*export"),
    "no producer": (model("y = Neg (ghost)").SerializeToString(), "'ghost'.*nothing produces it.*export"),
    "two producers": (model("y = Neg (x) y = Abs (x)").SerializeToString(), "'y'.*produced once.*rename"),
    "short tensor": (short_weight(), r"'w' does not match .* shape \[2\].*again"),
    "future opset": (model(opset=99).SerializeToString(), "opset 99.*newest that is known is 29.*Upgrade"),
    "future ml opset": (model(domains={"ai.onnx.ml": 50}).SerializeToString(), "opset 50 of ai.onnx.ml.*Upgrade"),
}


@pytest.mark.parametrize("kind", FILES)
def test_the_message_names_the_cause_and_the_way_out(kind, tmp_path, capsys):
    data, message = FILES[kind]
    (path := tmp_path / "model.onnx").write_bytes(data)
    for source in path, data:
        with pytest.raises(ax.AidgeError, match=message):
            ax.load_onnx(source)
    assert cli.invoke(["convert", str(path), "-o", str(tmp_path / "out.onnx")]) == 2
    assert "bug" not in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_cut_at_any_byte_is_refused():
    for size in range(len(VALID)):
        with pytest.raises(ax.AidgeError, match=r"empty|cut short"):
            ax.load_onnx(VALID[:size])


def test_a_folder_and_a_missing_file(tmp_path):
    (tmp_path / "inner.onnx").write_bytes(VALID)
    with pytest.raises(ax.AidgeError, match=r"is a folder.*such as .*inner\.onnx"):
        ax.load_onnx(tmp_path)
    with pytest.raises(ax.AidgeError, match=r"absent\.onnx.*No such file"):
        ax.load_onnx(tmp_path / "absent.onnx")


def test_a_file_over_2_gb_is_not_read(tmp_path):
    with (path := tmp_path / "model.onnx.data").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(ax.AidgeError, match="over 2 GB"):
        ax.load_onnx(path)
    path.unlink()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("format", ["json", "textproto", "onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_text_formats_load_whatever_their_name(format, encoding, tmp_path):
    text = onnx.serialization.registry.get(format).serialize_proto(model()).decode()
    (path := tmp_path / "model.txt").write_text(text, encoding)
    assert ax.load_onnx(path).weights["w"].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["out.json", "out.textproto"])
def test_a_text_suffix_writes_that_format(name, tmp_path):
    ax.export_onnx(ax.load_onnx(VALID), tmp_path / name)
    assert onnx.load(tmp_path / name) == model()


def test_paths_with_spaces_and_other_letters(tmp_path):
    (folder := tmp_path / "mes modèles 模型").mkdir()
    big = parse("g (float[512] x) => (float[512] y) { y = Add (x, w) }", w=np.arange(512, dtype=np.float32))
    ax.export_onnx(ax.load_onnx(big), folder / "é 一.onnx", external_data=True)
    report = ax.convert_onnx(str(folder / "é 一.onnx"), str(folder / "ü 二.onnx"), external_data=True)
    assert (report.ok, report.compared) == (True, 1)
    assert ax.load_onnx(folder / "ü 二.onnx").weights["w"][511] == 511

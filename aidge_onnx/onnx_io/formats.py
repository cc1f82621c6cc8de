"""A ModelProto to and from the bytes of a file: ONNX's binary format, and its three text formats."""

import json
import re
from itertools import accumulate
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto

from aidge_onnx.core.dtypes import decoded
from aidge_onnx.errors import InputError, ModelError, did_you_mean
from aidge_onnx.onnx_io.impostors import HEAD, diagnose, recognise

LARGEST = 2**31 - 1
"""The most bytes that protobuf reads or writes."""

_DEEPEST = 100
_ERRORS = json_format.ParseError, text_format.ParseError, onnx.parser.ParseError, DecodeError, ValueError
_TEXTS = {
    "json": r'\{.*"(ir_?[vV]ersion|graph)"',
    "onnxtxt": r"<\s*\w+\s*:",
    "textproto": rf"({'|'.join(ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{]",
}


def read_file(path: Path) -> ModelProto:
    subject = repr(str(path))
    try:
        if path.is_dir():
            raise InputError(f"{subject} is a folder. {_inside(path)}")
        with path.open("rb") as file:
            if verdict := recognise(head := file.read(HEAD)):
                raise ModelError(f"{subject} {verdict}")
            if path.stat().st_size > LARGEST:
                raise ModelError(f"{subject} is over 2 GB, as no ONNX file is. If it holds weights, give their model.")
            data = path.read_bytes() if file.seekable() else head + file.read()
    except FileNotFoundError as error:
        hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*.onnx") if other.exists()))
        raise InputError(f"Cannot read {subject}: {error.strerror}.{hint}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {subject}: {getattr(error, 'strerror', error)}.") from error
    return parse(data, subject)


def _inside(folder: Path) -> str:
    if (folder / "saved_model.pb").exists():
        return "It holds a TensorFlow model; convert that with tf2onnx."
    found = min(folder.glob("*.onnx"), default=None)
    return "Give the path of an .onnx file" + (f", such as {str(found)!r}." if found else ".")


def parse(data: bytes, subject: str) -> ModelProto:
    """The format is told by the content. `subject` is what messages call the data."""
    if verdict := recognise(data[:HEAD]):
        raise ModelError(f"{subject} {verdict}")
    proto = _parse_text(data, subject)
    if proto is None:
        try:
            proto = ModelProto.FromString(data)
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise ModelError(f"{subject} nests subgraphs deeper than protobuf reads. Flatten it.") from error
    if proto is None or not proto.HasField("graph") or not (proto.ir_version or proto.graph.output):
        raise ModelError(f"{subject} {diagnose(data)}")
    return proto


def _parse_text(data: bytes, subject: str) -> ModelProto | None:
    encoding = json.detect_encoding(data)
    start = re.sub(r"(?m)^\s*#.*", "", data[:HEAD].decode(encoding, "replace")).lstrip()
    format = next((name for name, pattern in _TEXTS.items() if re.match(pattern, start, re.DOTALL)), None)
    if format is None:
        return None
    try:
        text = data.decode(encoding)
        if _depth(text) > _DEEPEST:  # the parsers recurse
            raise ValueError(f"its brackets are more than {_DEEPEST} deep")
        if format == "onnxtxt":
            return onnx.parser.parse_model(text)
        return json_format.Parse(text, ModelProto()) if format == "json" else text_format.Parse(text, ModelProto())
    except (*_ERRORS, RuntimeError, IndexError) as error:
        cause = decoded(error.args[0]) if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(f"{subject} is not valid in ONNX's {format} format: {cause:.400}") from error


def _depth(text: str) -> int:
    tokens = re.findall(r'"(?:[^"\\]|\\.)*+"|#.*|([(){}\[\]])', text)
    return max(accumulate(1 if token in "({[" else -1 for token in tokens if token), default=0)


def serialize(proto: ModelProto, path: Path) -> bytes:
    """In the format that the suffix of `path` stands for, as with `onnx.save`."""
    format = onnx.serialization.registry.get_format_from_file_extension(path.suffix) or "protobuf"
    if format == "onnxtxt":
        raise InputError(f"A {path.suffix} file cannot hold all of a model. Name it .onnx, .textproto or .json.")
    return bytes(onnx.serialization.registry.get(format).serialize_proto(proto))

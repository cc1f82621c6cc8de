"""What a file is when it is not an ONNX model, and what to do about it."""

import re

HEAD = 4096
"""How much of a file tells what it is."""

_UNPACK = "Unpack it, and give the .onnx file inside."
_TORCH = "Export it with torch.onnx.export."
_TF2ONNX = "Convert it with tf2onnx."
_WEIGHTS = "It holds arrays but no graph; export the model to ONNX from the framework that made it."

_SIGNATURES = [
    (rb"\Z", "empty", "Download or export it again."),
    (rb"version https://git-lfs", "a Git LFS pointer, not the model itself", "Fetch the model with `git lfs pull`."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body|meta|title|script)\b",
        "an HTML or XML page, not an ONNX model",
        "Download the model again, by the link to the raw file.",
    ),
    (rb"PK\x03\x04.*(data\.pkl|/archive_format|/data/)", "a PyTorch file, not an ONNX model", _TORCH),
    (rb"\x80[\x02-\x05]", "a PyTorch file or another Python pickle, not an ONNX model", _TORCH),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive, not an ONNX model", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive, not an ONNX model", _UNPACK),
    (rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|[^\x08].{256}ustar", "an archive, not an ONNX model", _UNPACK),
    (rb"[^\x08].{3}TFL3", "a TFLite model, not an ONNX model", _TF2ONNX),
    (rb"[^\x08].{3}ORTM", "in onnxruntime's own .ort format", "Give the .onnx file that it was made from."),
    (rb"\x89HDF", "an HDF5 file, as Keras and TensorFlow write, not an ONNX model", _TF2ONNX),
    (rb".{4}\0{4}\{\s*[\"}]", "a safetensors file, not an ONNX model", _WEIGHTS),
    (rb"GGUF", "a GGUF file, not an ONNX model", _WEIGHTS),
    (rb"\x93NUMPY", "a NumPy array, not an ONNX model", "Give the .onnx file as the model."),
]
# Protocol buffers have no signature, so these are asked only of a file that did not parse as a model.
_TENSORFLOW = rb"\x08\x01\x12[\x80-\xff]*.\x0a|\x0a.*(Placeholder|\x12\x05Const[^a]|\x0a\x05dtype)|\s*node\s*\{.*\bop:"


def recognise(head: bytes) -> str | None:
    """The words that follow the file's name, if its first bytes show that it is something else."""
    for signature, what, advice in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return f"is {what}. {advice}"
    return None


def diagnose(data: bytes) -> str:
    """The words that follow the name of a file that did not parse as a model."""
    if re.match(_TENSORFLOW, data[:HEAD], re.DOTALL):
        return f"is a TensorFlow model, not an ONNX model. {_TF2ONNX}"
    return (
        f"is not an ONNX model, or is damaged or cut short: it has {len(data):,} bytes, and no graph can be read from "
        "them. Export or fetch it again."
    )

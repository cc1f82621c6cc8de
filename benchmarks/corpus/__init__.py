"""Other projects' models, which the benchmarks and some tests run. `python -m benchmarks.corpus` fetches them."""

import json
import os
import sys
from pathlib import Path

CORPUS = Path(os.environ.get("AIDGE_ONNX_CORPUS") or "~/.cache/aidge-onnx-corpus").expanduser()
MANIFEST = Path(__file__).with_name("manifest.json")


def manifest(path=MANIFEST):
    """Each model's source, licence, inputs and tolerance, by its name."""
    return json.loads(path.read_text(encoding="utf-8"))["models"]


def folders(names=()):
    """The folders of these models, or of all that were fetched."""
    found = [CORPUS / name for name in names] or sorted(path.parent for path in CORPUS.glob("*/model.onnx"))
    if not found:
        sys.exit(f"There are no models in {CORPUS}. `python -m benchmarks.corpus` fetches them.")
    return found

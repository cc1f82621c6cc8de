"""Fill a folder with real models and seeded inputs: NAME/model.onnx, any external data, and NAME/inputs.npz."""

import argparse
import hashlib
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

from benchmarks.corpus import CORPUS, MANIFEST, manifest
from benchmarks.corpus.sources import DOWNLOADS, add_seeded_weights


def is_intact(entry, model):
    """An export from PyTorch has no hash, since its bytes depend on the version."""
    return entry["sha256"] in (None, hashlib.sha256(model.read_bytes()).hexdigest())


def is_present(entry, folder):
    files = [folder / name for name in ("model.onnx", *entry.get("external_data", []))]
    return all(file.is_file() and not file.is_symlink() for file in files) and is_intact(entry, files[0])


def fetch(entry, folder, stored):
    """`stored` is a copy of the model's file, or None."""
    kind = entry["source"]["kind"]
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as staging:
        model = Path(staging, "model.onnx")
        if stored:
            shutil.copyfile(stored, model)
        elif kind in DOWNLOADS:
            DOWNLOADS[kind](entry["source"], model)
        else:
            raise RuntimeError(f"a {kind} cannot be downloaded; give --stored a folder with {folder.name}.onnx")
        if not is_intact(entry, model):
            raise RuntimeError("its sha256 is not the manifest's")
        if kind == "skeleton":
            add_seeded_weights(model)
        folder.mkdir(exist_ok=True)
        # The model moves last, so an interrupted run never looks complete.
        for path in sorted(Path(staging).iterdir(), key=lambda path: path == model):
            path.replace(folder / path.name)


def make_input(name, recipe):
    """RandomState is used because NumPy never changes its stream."""
    rng = np.random.RandomState(recipe.get("seed", zlib.crc32(name.encode())))
    shape = recipe["shape"]
    if "uniform" in recipe:
        values = rng.uniform(*recipe["uniform"], size=shape)
    elif "integers" in recipe:
        values = rng.randint(*recipe["integers"], size=shape, dtype=np.int64)
    else:
        values = np.broadcast_to(recipe["value"], shape)
    return np.array(values, dtype=recipe["dtype"], order="C")


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these models")
    parser.add_argument("--manifest", metavar="FILE", type=Path, default=MANIFEST)
    parser.add_argument("--into", metavar="DIR", type=Path, default=CORPUS, help="the folder to fill")
    parser.add_argument("--stored", metavar="DIR", type=Path, help="copy NAME.onnx from here instead of downloading it")
    parser.add_argument("--with-torch", action="store_true", help="add the exports from PyTorch")
    options = parser.parse_args(arguments)
    try:
        models = manifest(options.manifest)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read {options.manifest}: {error}")
    if unknown := [name for name in options.names if name not in models]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(models)}")
    if options.stored and not options.stored.is_dir():
        parser.error(f"{options.stored} is not a folder")
    stored = {path.stem: path for path in options.stored.glob("*.onnx")} if options.stored else {}
    exports = [name for name, entry in models.items() if entry["source"]["kind"] == "torch"]
    names = options.names or [name for name in models if name not in exports]
    if options.with_torch:
        names += exports
    options.into.mkdir(parents=True, exist_ok=True)

    failed = []
    for name in dict.fromkeys(names):
        entry, folder = models[name], options.into / name
        try:
            if not (present := is_present(entry, folder)):
                fetch(entry, folder, stored.get(name))
            np.savez(folder / "inputs.npz", **{key: make_input(key, recipe) for key, recipe in entry["inputs"].items()})
        except Exception as error:  # one bad source must not stop the others
            failed.append(name)
            print(f"{name}: FAILED: {error}", file=sys.stderr, flush=True)
        else:
            print(f"{name}: {'present' if present else 'fetched'}", flush=True)
    if failed:
        print(f"Could not fetch {', '.join(failed)}.", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

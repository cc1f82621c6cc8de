"""Faults that `check` finds in right kernels: `python -m benchmarks.false_faults FOLDER`.

FOLDER holds models as `model.onnx`, each beside its `inputs.npz`. Each is checked on its own inputs, and for each seed
with a few and with many NaNs and infinities in its floats. Prints each fault and error, and exits 1 if there is one.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import aidge_onnx as ax

SHARES = {"few": 0.02, "many": 0.3}


def poisoned(x, share, random):
    if x.dtype.kind != "f" or not x.size:
        return x
    places = random.choice(x.size, max(1, round(share * x.size)), replace=False)
    x = x.copy()
    x.flat[places] = random.choice([np.nan, np.inf, -np.inf], len(places))
    return x


def samples(folder, seeds):
    feeds = dict(np.load(folder / "inputs.npz")) if (folder / "inputs.npz").exists() else {}
    yield "plain", feeds
    for seed in seeds if any(x.dtype.kind == "f" for x in feeds.values()) else ():
        for name, share in SHARES.items():
            random = np.random.default_rng([seed, *folder.name.encode()])
            yield f"{name}, seed {seed}", {key: poisoned(x, share, random) for key, x in feeds.items()}


def check(model, backends, seeds):
    outcomes = Counter()
    for sample, feeds in samples(model.parent, seeds):
        for backend in backends:
            try:
                report = ax.compare(model, feeds, backend)
            except ax.AidgeError as error:
                outcome, detail = "errors", str(error)
            else:
                fault = report.first_fault
                outcome = "faults" if fault else "without a result" if report.stopped else "without a fault"
                detail = fault and f"{fault.op_type} {fault.reason} {fault.isolated and fault.isolated.worst}"
            if detail:
                print(f"{model.parent} ({sample}) on {backend}: {detail:.300}", flush=True)
            outcomes[outcome] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--backends", nargs="+", default=["reference", "cpu"])
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1])
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    models = [model for folder in options.folders for model in sorted(folder.rglob("model.onnx"))]
    with ProcessPoolExecutor(options.jobs) as pool:
        work = partial(check, backends=options.backends, seeds=options.seeds)
        total = sum(pool.map(work, models, chunksize=50), Counter())
    print(f"{len(models)} models, {total.total()} checks:", ", ".join(f"{n} {name}" for name, n in total.items()))
    return bool(total["faults"] or total["errors"])


if __name__ == "__main__":
    sys.exit(main())

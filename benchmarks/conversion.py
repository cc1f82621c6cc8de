"""Round trips and changes of opset, by this package and by onnx.version_converter, judged by onnxruntime.

python -m benchmarks.conversion corpus|traps|nodes [--targets 11 13] [--only REGEX] [--no-peer] [--verbose]
"""

import argparse
import re
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context

import numpy as np
import onnx
import onnx.version_converter

import aidge_onnx as ax
from aidge_onnx.check.oracle.session import Oracle
from benchmarks.corpus import manifest
from tests.support import shared
from tests.support.models import assert_same
from tests.support.node_cases import node_cases

OUTCOMES = "right", "refused", "wrong", "invalid", "unjudged"


def names(group):
    if group == "traps":
        return sorted(path.name for path in (shared.CASES).glob("opset_*"))
    return list(node_cases() if group == "nodes" else manifest())


def case(group, name):
    """A model, its inputs, the outputs that the case itself expects, and its tolerances."""
    if group == "corpus":
        path, feeds = shared.corpus_model(name)
        return onnx.load(path), feeds, None, manifest()[name]["tolerance"]
    if group == "traps":
        feeds, expected = next(shared.data_sets(shared.CASES / name))
        model = onnx.load(shared.CASES / name / "model.onnx")
        return model, feeds, [expected[output.name] for output in model.graph.output], (1e-4, 1e-6)
    model, ((inputs, expected), *_), rtol, atol = node_cases()[name]
    return model, {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}, expected, (rtol, atol)


def attempt(function, *arguments):
    """The result, or the exception."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


def run(model, feeds):
    return list(Oracle(model).run(feeds).values())


def check(model):
    return attempt(onnx.checker.check_model, model, True)


def agrees(actual, expected, tolerances):
    """A case gives a relative and an absolute tolerance, and the corpus a share of an output's largest magnitude."""
    for a, e in zip(actual, expected, strict=True):
        bounds = tolerances if isinstance(tolerances, tuple) else (0, tolerances * np.abs(e).max(initial=0))
        if attempt(assert_same, a, e, *bounds):
            return False
    return True


CONVERTERS = {
    "aidge_onnx": lambda model, opset: ax.export_onnx(ax.load_onnx(model), opset=opset),
    "onnx.version_converter": onnx.version_converter.convert_version,
}


def judge(group, name, converter, targets):
    """For each target, an outcome and its cause. The target None is the round trip."""
    model, feeds, expected, tolerances = case(group, name)
    source, source_is_valid = attempt(run, model, feeds), not check(model)
    runs = not isinstance(source, Exception)
    is_random = group != "corpus" and any(n.op.is_random(n.inputs) for n in ax.load_onnx(model).all_nodes())
    verdicts = {}
    for target in targets:
        result = attempt(CONVERTERS[converter], model, target)
        if isinstance(result, Exception):
            on_purpose = isinstance(result, ax.AidgeError) or converter != "aidge_onnx"
            verdicts[target] = "refused" if on_purpose else "invalid", repr(result)
        elif target is None:  # equal messages pass the same checks and give the same outputs
            verdicts[target] = ("right", "") if result == model else ("wrong", "it differs from the source")
        elif source_is_valid and (error := check(result)):
            verdicts[target] = "invalid", str(error)
        elif isinstance(outputs := attempt(run, result, feeds), Exception):
            verdicts[target] = "invalid" if runs else "unjudged", str(outputs)
        elif any(agrees(outputs, truth, tolerances) for truth in (runs and source, expected) if truth):
            verdicts[target] = "right", ""
        elif is_random:
            verdicts[target] = "unjudged", "it is random"
        else:
            verdicts[target] = "wrong", "" if runs else "onnxruntime does not run the source"
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=["corpus", "traps", "nodes"])
    parser.add_argument("--targets", type=int, nargs="*", default=[11, 13, 17, 21])
    parser.add_argument("--only", default="")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    totals, pool = defaultdict(Counter), None
    for name in filter(re.compile(options.only).search, names(options.group)):
        for converter in ["aidge_onnx"] if options.no_peer else CONVERTERS:
            targets = [None, *options.targets] if converter == "aidge_onnx" else options.targets
            pool = pool or ProcessPoolExecutor(1, get_context("fork"))  # a converter may crash its process
            try:
                verdicts = pool.submit(judge, options.group, name, converter, targets).result()
            except BrokenProcessPool:
                verdicts, pool = dict.fromkeys(targets, ("invalid", "the process crashed")), None
            for target, (outcome, cause) in verdicts.items():
                totals[converter if target else "round trip"][outcome] += 1
                if outcome != "right" and (options.verbose or outcome in ("wrong", "invalid")):
                    print(outcome, converter, name, target, " ".join(cause.split())[:400], flush=True)
    if pool:
        pool.shutdown()
    print(f"{options.group:24}", *(f"{outcome:>9}" for outcome in OUTCOMES))
    for row, counts in totals.items():
        print(f"{row:24}", *(f"{counts[outcome]:9}" for outcome in OUTCOMES))


if __name__ == "__main__":
    main()

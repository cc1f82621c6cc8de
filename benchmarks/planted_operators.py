"""Plant faults in every operator that has a float output, and count how often `compare` blames that node alone.

Run `python -m benchmarks.planted_operators [--seed N] [--part P] [--share S] [OPERATOR...]`. For each operator and
setting, one node and one place are drawn. Two faults are planted there, each of which changes elements by 0.5% of
themselves (5% in float16) or gives zeros, and the right kernels must get no fault. docs/measurements.md says which
elements may be changed. The exit status is 1 below 99.9%, or after a false fault.
"""

import argparse
import random
import sys
import zlib
from collections import Counter

import aidge_onnx.ops  # noqa: F401
from aidge_onnx.core.operator import OPERATORS
from tests.support.planting.places import PLACES
from tests.support.planting.templates import SETTINGS, templates
from tests.support.planting.trial import FAULTS, trials


def part_of(name):
    return "tuning" if zlib.crc32(name.encode()) % 3 else "held-out"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--part", choices=["tuning", "held-out"])
    parser.add_argument("--share", type=float, default=1, help="of the pairs of operator and setting")
    arguments = parser.parse_args()
    chosen = [key for key in OPERATORS if arguments.part in (None, part_of(key[1]))]
    chosen = [key for key in chosen if key[1] in (arguments.operators or key)]
    counts, reached = {row: Counter() for row in (*SETTINGS, *PLACES, "all")}, set()
    draw = random.Random(arguments.seed)
    for operator in filter(templates().__contains__, chosen):
        for setting in [setting for setting in SETTINGS if draw.random() < arguments.share]:
            for outcome in trials(operator, setting, arguments.seed):
                planted = outcome.kernel in FAULTS
                reached |= {operator} if planted else set()
                for row in setting, outcome.place, "all":
                    counts[row].update([(planted, None), (planted, outcome.is_right)])
                if not outcome.is_right:
                    print("Missed:" if planted else "False fault:", *outcome, sep="\t", file=sys.stderr)
    print("| Setting or place | Planted | Pinned | Right kernels | False faults |\n|---|--:|--:|--:|--:|")
    for row, count in counts.items():
        print(f"| {row} | {count[True, None]} | {count[True, True]} | {count[False, None]} | {count[False, False]} |")
    print(f"\nFaults were planted in {len(reached)} operators.")
    print("Without a template:", *(key[1] for key in chosen if key not in templates()))
    print(
        "With no fault planted, mostly for want of a float output:",
        *(key[1] for key in chosen if key in templates().keys() - reached),
    )
    return int(counts["all"][True, True] < 0.999 * counts["all"][True, None] or counts["all"][False, False] > 0)


if __name__ == "__main__":
    sys.exit(main())

"""Mutated models through load, export and both backends: `python -m benchmarks.fuzz [COUNT [FIRST [FOLDER]]]`.

Each must give a result or an AidgeError, and the same on both backends. Those that do not are listed, and saved in
FOLDER if that is given.
"""

import sys
from collections import Counter
from pathlib import Path

from tests.support.fuzzing.campaign import Campaign
from tests.support.fuzzing.trial import ALLOWED


def main(count="100000", first="0", folder=None):
    campaign, tally = Campaign(), Counter()
    for number, outcome in campaign.outcomes(range(int(first), int(first) + int(count))):
        tally[outcome if outcome in ALLOWED else "faults"] += 1
        if outcome not in ALLOWED:
            print(number, ascii(outcome), flush=True)
            if folder:
                Path(folder).mkdir(parents=True, exist_ok=True)
                Path(folder, f"{number}.onnx").write_bytes(campaign.mutant(number)[0])
        if tally.total() % 5000 == 0 or tally.total() == int(count):
            counts = ", ".join(f"{tally[kind]:,} {kind}" for kind in (*ALLOWED, "faults"))
            print(f"{tally.total():,} mutants: {counts}", flush=True)
    return bool(tally["faults"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

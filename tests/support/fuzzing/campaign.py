"""Trials in a worker process, under a cap on memory and time, so that a crash or a hang is an outcome too."""

import json
import os
import resource
import signal
import traceback
import warnings
from pathlib import Path

from tests.support.fuzzing.mutations import Mutator
from tests.support.fuzzing.seeds import own_seeds, standard_seeds
from tests.support.fuzzing.trial import trial

CPU_SECONDS, MEMORY = 10, 4 << 30
ENVIRONMENT = {
    "AIDGE_ONNX_MAX_TENSOR_BYTES": str(4 << 20),
    "AIDGE_ONNX_MAX_ITERATIONS": "100",
}


class Campaign:
    """A mutant follows from its number alone."""

    def __init__(self):
        self.own, self.standard = own_seeds(), standard_seeds()

    def mutant(self, number):
        """Its bytes, and the opset to export it at."""
        random = Mutator(number)
        seeds = self.own if random.random() < 0.25 else random.choice(self.standard)
        return random.mutate(random.choice(seeds)), random.choice([None, None, random.randint(7, 29)])

    def outcomes(self, numbers):
        """Each number with what came of it. A worker that dies is replaced."""
        numbers, done = list(numbers), 0
        while done < len(numbers):
            read, write = os.pipe()
            if not (worker := os.fork()):
                try:
                    os.close(read)
                    self._work(numbers[done:], write)
                finally:
                    os._exit(0)
            os.close(write)
            with os.fdopen(read) as lines:
                for line in lines:
                    yield numbers[done], json.loads(line)
                    done += 1
            status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            if done < len(numbers):
                yield numbers[done], "a hang" if status == -signal.SIGPROF else f"a crash with status {status}"
                done += 1

    def _work(self, numbers, pipe):
        os.environ.update(ENVIRONMENT)
        warnings.simplefilter("ignore")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY, mapped + MEMORY))
        for number in numbers:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends the process, even in native code
            try:
                outcome = trial(*self.mutant(number))
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                outcome = f"{type(error).__name__} in {Path(place.filename).name}:{place.lineno}: {error!s:.300}"
            os.write(pipe, json.dumps(outcome).encode() + b"\n")

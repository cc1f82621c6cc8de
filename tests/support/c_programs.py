"""Building exported C with every warning as an error, and running it on arrays."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.export_c.exporting import translate, write
from aidge_onnx.export_c.proof.targets import MissingTool, cortex_m4

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

# Each array is allocated at its exact size, and what the network must not rely on is filled with NaN.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "{name}.h"

int main(void) {{
    static const size_t bytes[] = {{{NAME}_ARENA_BYTES, {sizes}}};
    enum {{ COUNT = sizeof bytes / sizeof *bytes }};
    void *p[COUNT];
    int status;
    for (int i = 0; i < COUNT; i++) memset(p[i] = malloc(bytes[i] + !bytes[i]), 255, bytes[i]);
    for (int i = 1; i < 1 + {inputs}; i++) if (fread(p[i], 1, bytes[i], stdin) != bytes[i]) return 1;
    status = {name}_run({arguments});
    fwrite(&status, sizeof status, 1, stdout);
    for (int i = 1 + {inputs}; i < COUNT; i++) fwrite(p[i], 1, bytes[i], stdout);
    for (int i = 0; i < COUNT; i++) free(p[i]);
    return 0;
}}
"""


class Failed(Exception):
    """With the status that `run` returned."""


def find(compiler):
    return shutil.which(compiler) or pytest.skip(f"{compiler} is not installed")


def board(*flags):
    """The emulated Cortex-M4, with more flags for its compiler."""
    try:
        target = cortex_m4()
    except MissingTool as error:
        pytest.skip(str(error))
    return replace(target, compiler=[*target.compiler, *flags])


def compile_c(folder, *arguments, compiler="gcc"):
    done = subprocess.run([find(compiler), *STRICT, *arguments], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr[:3000]) == (0, "")


def build(network, folder, flags=SANITIZED, compiler="gcc"):
    """A function from the inputs to the outputs, both by name."""
    write(network, folder)
    ports = [*network.inputs, *network.outputs]
    fields = {"name": network.name, "NAME": network.name.upper(), "inputs": len(network.inputs)}
    fields["sizes"] = ", ".join(str(port.nbytes) for port in ports)
    fields["arguments"] = ", ".join(f"p[{i}]" for i in range(1 + len(ports)))
    (folder / "driver.c").write_text(_MAIN.format(**fields))
    compile_c(folder, *flags, "driver.c", f"{network.name}.c", "-lm", "-o", "driver", compiler=compiler)

    def run(feeds):
        given = b"".join(np.asarray(feeds[port.name], port.dtype).tobytes() for port in network.inputs)
        done = subprocess.run([folder / "driver"], input=given, capture_output=True, timeout=300)
        assert (done.returncode, done.stderr.decode()[:3000]) == (0, "")
        if status := int(np.frombuffer(done.stdout, np.intc, 1)[0]):
            raise Failed(status)
        starts = np.cumsum([4, *(port.nbytes for port in network.outputs)])
        return {
            port.name: np.frombuffer(done.stdout[start : start + port.nbytes], port.dtype).reshape(port.shape)
            for port, start in zip(network.outputs, starts, strict=False)
        }

    return run


def side_by_side(graphs):
    """One graph that does the work of all, so that one compilation serves. Names get their graph's number in front."""
    whole = ax.Graph()
    for number, graph in enumerate(graphs):
        whole.model.functions.update(graph.model.functions)
        copies = {v: whole.add_weight(f"{number}:{v.name}", v.constant) for v in graph.values if v.constant is not None}
        for value, copy in copies.items():
            copy.numbers = value.numbers
        copies |= {v: whole.new_value(f"{number}:{v.name}", v.type) for v in graph.required_inputs}
        whole.inputs = [*whole.inputs, *(copies[value] for value in graph.required_inputs)]
        for node in graph.nodes:
            if node.results[0] not in copies:
                names = [value and f"{number}:{value.name}" for value in node.outputs]
                copy = whole.add_node(node.op, [value and copies[value] for value in node.inputs], names)
                copies |= zip(node.results, copy.results, strict=True)
        whole.outputs = [*whole.outputs, *(copies[value] for value in graph.outputs)]
    return whole


def run_all(cases, folder, flags=SANITIZED, compiler="gcc"):
    """The outputs, as a list, for each pair of a graph and its inputs."""
    run = build(translate(side_by_side([graph for graph, _ in cases])), folder, flags, compiler)
    results = run({f"{number}:{name}": x for number, (_, feeds) in enumerate(cases) for name, x in feeds.items()})
    return [[results[f"{number}:{value.name}"] for value in graph.outputs] for number, (graph, _) in enumerate(cases)]

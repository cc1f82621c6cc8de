import aidge_onnx as ax


def steps(graph, feeds):
    return ax.Scheduler(graph, threads=1).profile(feeds, repeats=1).steps


def assert_all_native(graph, feeds):
    assert {step.backend for step in steps(graph, feeds)} == {"cpu"}

"""Orders and subsets of nodes, found without recursion in time linear in the edges."""

from collections.abc import Collection, Container, Iterable

from aidge_onnx.core.node import Node, Value
from aidge_onnx.errors import ModelError


def execution_order(nodes: Collection[Node]) -> tuple[Node, ...]:
    """`nodes` as they stand, except that a producer moves up to precede its first reader."""
    done: dict[Node, None] = {}
    for root in nodes:
        if root in done:
            continue
        path, stack = {root}, [(root, root.reads())]
        while stack:
            node, pending = stack[-1]
            for value in pending:
                producer = value.producer
                if producer is None or producer in done or producer not in nodes:
                    continue
                if producer in path:
                    raise ModelError(
                        f"The graph has a cycle: {producer.describe()} depends on its own output {value.name!r}. "
                        "ONNX spells repetition with Loop or Scan; export the model again."
                    )
                path.add(producer)
                stack.append((producer, producer.reads()))
                break
            else:
                stack.pop()
                path.remove(node)
                done[node] = None
    return tuple(done)


def needed_for(outputs: Iterable[Value], given: Container[Value] = ()) -> set[Node]:
    """The nodes that `outputs` depend on, looking no further back than the values `given`."""
    needed: set[Node] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value not in given and value.producer is not None and value.producer not in needed:
            needed.add(value.producer)
            pending.extend(value.producer.reads())
    return needed

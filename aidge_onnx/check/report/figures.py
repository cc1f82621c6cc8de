"""The pictures of the HTML page, as SVG. Each node links to its row of the table."""

from __future__ import annotations

import html
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from aidge_onnx.check.report import text
from aidge_onnx.check.report.results import NodeResult
from aidge_onnx.check.verdict.difference import Difference
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.core.builtin import Constant
from aidge_onnx.errors import printable

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1000, 230, 50, 14, 12, 34
_LOWEST, _HIGHEST = -10, 0
"""The powers of ten that the plot spans. Zero lies on its floor."""
_BOX_WIDTH, _BOX_HEIGHT, _ACROSS, _DOWN, _LETTERS = 124, 38, 142, 50, 18
_COLUMNS, _NEIGHBOURS = 7, 20


def escaped(words: str) -> str:
    return html.escape(printable(words))


def css_class(verdict: Verdict) -> str:
    return verdict.replace(" ", "-")


def error_by_depth(nodes: Sequence[NodeResult]) -> str:
    """A dot for each isolated error, and a line through the largest accumulated error at each depth."""
    deepest = max((node.depth for node in nodes), default=1)

    def across(depth: int) -> str:
        return f"{_LEFT + (_WIDTH - _LEFT - _RIGHT) * depth / deepest:.1f}"

    parts = []
    for power in range(_LOWEST, _HIGHEST + 1, 2):
        y, label = (
            _height(10.0**power if power > _LOWEST else 0),
            {_LOWEST: "0", _HIGHEST: "1+"}.get(power, f"1e{power}"),
        )
        parts.append(f'<path class="grid" d="M{_LEFT} {y}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y}" dy="4" text-anchor="end">{label}</text>')
    for depth in range(0, deepest + 1, _round_step(deepest)):
        parts.append(f'<text x="{across(depth)}" y="{_HEIGHT - 16}" text-anchor="middle">{depth}</text>')
    parts.append(f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 2}" text-anchor="middle">depth</text>')
    drift: defaultdict[int, float] = defaultdict(float)
    for node in nodes:
        if node.accumulated:
            drift[node.depth] = max(drift[node.depth], node.accumulated.relative)
    points = " ".join(f"{across(depth)},{_height(drift[depth])}" for depth in sorted(drift))
    parts.append(f'<polyline class="drift" points="{points}"/>')
    for position, node in sorted(enumerate(nodes), key=lambda entry: entry[1].verdict.gravity):
        if node.isolated or node.verdict is Verdict.FAULT:
            y = _height((node.isolated or Difference("", relative=math.inf)).relative)
            radius = 6 if node.verdict is Verdict.FAULT else 3
            parts.append(_linked(position, node, f'<circle cx="{across(node.depth)}" cy="{y}" r="{radius}"/>'))
    return _svg("plot", "Error by depth", _WIDTH, _HEIGHT, parts)


def neighbourhood(nodes: Sequence[NodeResult], focus: NodeResult) -> str:
    """The nodes nearest to `focus`, with data flowing from left to right."""
    positions = {node.label: position for position, node in enumerate(nodes)}
    near = [nodes[position] for position in sorted(positions[label] for label in _nearest(nodes, focus))]
    columns: dict[str, int] = {}
    for node in near:
        columns[node.label] = 1 + max((columns[label] for label in node.sources if label in columns), default=-1)
    heights: defaultdict[int, int] = defaultdict(int)
    corners, edges, boxes = {}, [], []
    for node in near:
        column = columns[node.label]
        x, y = corners[node.label] = 2 + column * _ACROSS, 10 + heights[column] * _DOWN
        heights[column] += 1
        edges += [_edge(corners[label], (x, y)) for label in node.sources if label in corners]
        label = printable(node.label)
        label = label if len(label) <= _LETTERS else f"…{label[1 - _LETTERS :]}"
        kind = node.op_type.replace("Normalization", "Norm")[: _LETTERS - 3]
        shapes = (
            f'<rect x="{x}" y="{y}" width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" rx="5"/>'
            f'<text class="kind" x="{x + 7}" y="{y + 16}">{escaped(kind)}</text>'
            f'<text x="{x + 7}" y="{y + 31}">{escaped(label)}</text>'
        )
        boxes.append(_linked(positions[node.label], node, shapes))
    width, height = max(_WIDTH, len(heights) * _ACROSS), max(heights.values()) * _DOWN + 10
    return _svg("graph", "The graph around it", width, height, edges + boxes)


def _nearest(nodes: Sequence[NodeResult], focus: NodeResult) -> Iterator[str]:
    constants = {node.label for node in nodes if node.op_type == Constant.onnx_name}
    neighbours = defaultdict(list)
    for node in nodes:
        for source in node.sources:
            neighbours[source].append(node.label)
            if source not in constants:
                neighbours[node.label].append(source)
    reached, distances = [focus.label], {focus.label: 0}
    for label in reached:
        yield label
        for other in neighbours[label]:
            within = len(nodes) <= _COLUMNS or distances[label] < _COLUMNS // 2
            if within and other not in distances and len(reached) < _NEIGHBOURS:
                distances[other] = distances[label] + 1
                reached.append(other)


def _edge(source: tuple[int, int], target: tuple[int, int]) -> str:
    x1, y1, x2, y2 = source[0] + _BOX_WIDTH, source[1] + _BOX_HEIGHT // 2, target[0], target[1] + _BOX_HEIGHT // 2
    bow = _BOX_HEIGHT if x2 - x1 > _ACROSS else 0  # around the boxes in between
    return f'<path class="edge" d="M{x1} {y1}C{x1 + 20} {y1 + bow} {x2 - 20} {y2 + bow} {x2} {y2}"/>'


def _height(error: float) -> str:
    power = min(max(math.log10(error), _LOWEST + 0.3), _HIGHEST) if error else _LOWEST
    return f"{_TOP + (_HEIGHT - _TOP - _BOTTOM) * (_HIGHEST - power) / (_HIGHEST - _LOWEST):.1f}"


def _round_step(length: int) -> int:
    return next(step for power in range(12) for factor in (1, 2, 5) if length <= 12 * (step := int(factor * 10**power)))


def _linked(position: int, node: NodeResult, shapes: str) -> str:
    title = escaped(f"{node.label} ({node.op_type}): {node.verdict}, {text.error(node.isolated)}")
    return f'<a href="#node-{position}" class="{css_class(node.verdict)}"><title>{title}</title>{shapes}</a>'


def _svg(name: str, label: str, width: int, height: int, parts: Sequence[str]) -> str:
    return f'<svg id="{name}" viewBox="0 0 {width} {height}" role="img" aria-label="{label}">{"".join(parts)}</svg>'

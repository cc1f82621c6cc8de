"""A report in words, short enough for one screen."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from aidge_onnx.check.oracle.session import CPU
from aidge_onnx.check.report.results import NodeResult, Results
from aidge_onnx.check.verdict.difference import Difference, worst_of
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.errors import first_few, printable

_WORST, _REASONS, _LABEL = 5, 4, 48


def render(report: Results, strict: bool) -> str:
    blocks = [[headline(report, strict), *context(report)]]
    if fault := report.first_fault:
        blocks.append([f"First fault: {fault.label}", *(f"  {key:<9} {value}" for key, value in details(fault))])
    blocks += [_most_harmful(report) if has_likeness(report) else _worst(report), [*caveats(report), *report.remarks]]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def status(report: Results, strict: bool) -> str:
    if report.faults:
        return "FAULT"
    if report.stopped:
        return "NO RESULT"
    if report.hidden_by_nan:
        return "NAN ONLY"
    return "PASS" if report.passes(strict=strict) else "FAIL (strict)" if report.ok else "NOTHING COMPARED"


def headline(report: Results, strict: bool) -> str:
    return f"{status(report, strict)}  {report.model}: {tally(report)}"


def tally(report: Results) -> str:
    plural = Verdict.FAULT, Verdict.KNOWN
    parts = [
        _count(number, verdict) if verdict in plural else f"{number:,} {verdict}"
        for verdict in (*plural, Verdict.AGREED, Verdict.ROUNDING, Verdict.NOT_CHECKED)
        if (number := report.counts[verdict])
    ]
    nodes = _count(len(report.nodes), "node")
    return f"{nodes} ({', '.join(parts)}), {', '.join(_coverage(report))}" if parts else nodes


def _coverage(report: Results) -> Iterator[str]:
    yield f"{100 * report.compared // len(report.nodes)}% checked"
    if report.backend:
        yield f"{sum(node.backend == report.backend for node in report.nodes):,} ran on {report.backend!r}"
    if report.provider != CPU:
        providers = Counter(node.provider for node in report.nodes)
        yield f"{providers[report.provider]:,} on {report.provider} and {providers[CPU]:,} on {CPU}"


def context(report: Results) -> Iterator[str]:
    yield f"Ours is {report.ours}; theirs is {report.theirs}."
    if report.hidden_by_nan:
        yield "Every output is NaN throughout, which proves nothing. Give other --inputs, or another --range."
    elif report.outputs:
        worst = worst_of(report.outputs)
        if worst.mismatch:
            yield f"The output {worst.output!r} is {worst.mismatch}."
        elif worst.differing:
            yield f"The outputs differ by up to {error(worst)} of their largest value, in {worst.output!r}."
        else:
            yield "The outputs are identical."


def details(node: NodeResult) -> Iterator[tuple[str, str]]:
    yield "operator", node.operator
    yield "types", f"{first_few(node.inputs, 6)} -> {first_few(node.outputs, 4)}"
    if node.kernel:
        yield "kernel", f"{node.kernel}, on the backend {node.backend!r}"
    if node.group:
        yield "step", first_few(node.group, 4)
    if node.reason:
        yield "cause", node.reason
    if (difference := node.isolated) and difference.mismatch:
        yield "result", difference.mismatch
    elif difference and (worst := difference.worst):
        count = f"{difference.beyond:,} wrong" if difference.beyond else f"{difference.differing:,} rounded"
        yield "elements", f"{count} of {difference.size:,} in {difference.output!r}"
        yield "worst", f"{list(worst.index)}: ours {worst.ours!r}, theirs {worst.theirs!r}, {worst.allowed:.2g} allowed"
    if wide := node.float64:
        nearer = "neither" if wide.ours == wide.theirs else "ours" if wide.ours < wide.theirs else "theirs"
        doubt = ", by our reference kernel, which may share a fault" if not wide.independent else ""
        sizes = f"ours is off by {wide.ours:.2g}, theirs by {wide.theirs:.2g}"
        yield "float64", f"{nearer} is nearer{doubt if nearer != 'theirs' else ''}: {sizes}"


def caveats(report: Results) -> list[str]:
    """Ties, known differences and what was not checked, a line for each reason."""
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for node in report.nodes:
        if node.reason and node.verdict is not Verdict.FAULT:
            groups[node.verdict.capitalize(), node.reason].append(node.label)
    lines = [f"{kind} at {first_few([_short(x) for x in labels], 1)}: {why}." for (kind, why), labels in groups.items()]
    if len(lines) > _REASONS:
        lines[_REASONS:] = [f"--json has {_count(len(lines) - _REASONS, 'more reason')}."]
    return lines


def error(difference: Difference | None) -> str:
    return "-" if difference is None else f"{difference.relative:.1e}" if difference.differing else "0"


def _worst(report: Results) -> list[str]:
    """A step that is fused stands once, under its last node."""
    nodes = [
        (node.verdict.gravity, node.isolated.relative, node)
        for node in report.nodes
        if node.isolated and node.isolated.differing and node.verdict is not Verdict.NOT_CHECKED
        if node.verdict is not Verdict.ROUNDING or node.label in (node.group[-1:] or [node.label])
    ]
    rows = [("Worst nodes", "operator", "verdict", "isolated", "accumulated")] + [
        (_short(node.label), node.op_type, node.verdict, error(node.isolated), error(node.accumulated))
        for *_, node in sorted(nodes, key=lambda entry: entry[:2], reverse=True)[:_WORST]
    ]
    return _table(rows) if nodes else []


def has_likeness(report: Results) -> bool:
    return any(node.accumulated and node.accumulated.snr_db is not None for node in report.nodes)


def likeness_cells(difference: Difference | None) -> tuple[str, str]:
    if difference is None or difference.snr_db is None:
        return "-", "-"
    return f"{difference.snr_db:.1f} dB", f"{difference.cosine:.6f}"


def _most_harmful(report: Results) -> list[str]:
    """Faults first, and then by how much noise a node adds to what it reads, as a share of the signal."""
    noise: dict[str, float] = {}
    ranked = []
    for node in report.nodes:
        before = max((noise.get(label, 0.0) for label in node.sources), default=0.0)
        snr_db = node.accumulated.snr_db if node.accumulated and node.inputs else None
        noise[node.label] = before if snr_db is None else 10 ** (-max(snr_db, -300) / 10)
        faulty, harm = node.verdict is Verdict.FAULT, noise[node.label] - before
        if faulty or (harm > 0 and node.isolated and node.isolated.differing):
            ranked.append((faulty, harm, node))
    rows = [("Worst nodes", "operator", "verdict", "isolated", "accumulated", "signal/noise", "cosine")]
    for *_, node in sorted(ranked, key=lambda entry: entry[:2], reverse=True)[:_WORST]:
        sizes = error(node.isolated), error(node.accumulated)
        rows.append((_short(node.label), node.op_type, node.verdict, *sizes, *likeness_cells(node.accumulated)))
    return _table(rows) if ranked else []


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _short(label: str) -> str:
    label = printable(label)
    return label if len(label) <= _LABEL else f"...{label[3 - _LABEL :]}"

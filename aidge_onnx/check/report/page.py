"""A report as one self-contained HTML page. All text from the model is escaped."""

from __future__ import annotations

from importlib.resources import files
from string import Template

from aidge_onnx.check.report import figures, text
from aidge_onnx.check.report.figures import css_class, escaped
from aidge_onnx.check.report.results import NodeResult, Results
from aidge_onnx.check.verdict.difference import Difference
from aidge_onnx.check.verdict.finding import Verdict


def render(report: Results, strict: bool) -> str:
    inputs = ", ".join(f"{name}: {type}" for name, type in report.inputs.items())
    lines = [*text.context(report), f"Inputs: {inputs or 'none'}.", *text.caveats(report), *report.remarks]
    focus = report.first_fault or max(report.nodes, key=lambda node: (node.tie, _size(node.isolated)), default=None)
    heading = "First fault" if report.first_fault else "Tie" if focus and focus.tie else "Largest isolated error"
    rows = [f"<dt>{key}</dt><dd>{escaped(value)}</dd>" for key, value in text.details(focus)] if focus else []
    alike = text.has_likeness(report)
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        status=text.status(report, strict),
        mood="agreed" if report.passes(strict=strict) else "fault",
        model=escaped(report.model),
        tally=text.tally(report),
        context="".join(f"<p>{escaped(line)}</p>" for line in lines),
        focus=f"{heading}: {escaped(focus.label)}" if focus else "No nodes",
        details="".join(rows),
        legend="".join(f'<span class="key {css_class(verdict)}">{verdict}</span>' for verdict in Verdict),
        plot=figures.error_by_depth(report.nodes),
        graph=figures.neighbourhood(report.nodes, focus) if focus else "",
        likeness="<th><button>Signal/noise</button></th><th><button>Cosine</button></th>" if alike else "",
        rows="\n".join(_row(position, node, alike) for position, node in enumerate(report.nodes)),
    )


def _size(difference: Difference | None) -> float:
    return -1 if difference is None else min(difference.relative, 1e300)


def _likeness(drift: Difference | None) -> list[str]:
    keys = (drift.snr_db, drift.cosine) if drift else (None, None)
    return [
        f'<td data-key="{1e300 if key is None else min(max(key, -1e300), 1e300)}">{words}</td>'
        for key, words in zip(keys, text.likeness_cells(drift), strict=True)
    ]


def _row(position: int, node: NodeResult, alike: bool) -> str:
    remark = node.reason or (f"in a step of {len(node.group)} nodes" if node.group else "")
    cells = [
        f'<td data-key="{position}">{position}</td>',
        f"<td>{escaped(node.label)}</td><td>{escaped(node.op_type)}</td>",
        f'<td data-key="{node.depth}">{node.depth}</td>',
        f'<td data-key="{node.verdict.gravity}"><span class="key {css_class(node.verdict)}">{node.verdict}</span></td>',
        *(f'<td data-key="{_size(each):g}">{text.error(each)}</td>' for each in (node.isolated, node.accumulated)),
        *(_likeness(node.accumulated) if alike else ()),
        f"<td>{escaped(remark)}</td>",
    ]
    return f'<tr id="node-{position}">{"".join(cells)}</tr>'

"""A memory plan as a picture: steps from left to right, and the arena from bottom to top."""

from html import escape

from aidge_onnx.errors import printable
from aidge_onnx.runtime.reports.plan import Block, MemoryPlan

_WIDTH, _HEIGHT, _MARGIN, _LETTER = 960, 420, 40, 7
_COLOURS = "#8ecae6", "#ffd166", "#a7d3a0", "#f4a6a0", "#c8b6e2", "#f6bd8b"


def draw_plan(plan: MemoryPlan) -> str:
    """SVG. Each block names its tensors where they fit, and always under the pointer."""
    across, up = _WIDTH / max(len(plan.steps), 1), _HEIGHT / max(plan.peak_bytes, 1)
    bound = _HEIGHT - plan.lower_bound_bytes * up
    box = f"{-_MARGIN} {-_MARGIN} {_WIDTH + 2 * _MARGIN} {_HEIGHT + 2 * _MARGIN}"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}" font-family="sans-serif" font-size="12">',
            f'<rect x="{-_MARGIN}" y="{-_MARGIN}" width="100%" height="100%" fill="white"/>',
            f'<text y="-14" font-size="15">Arena: {plan.peak_bytes:,} bytes. '
            f"Lower bound (dashed): {plan.lower_bound_bytes:,} bytes.</text>",
            *(_block(block, _COLOURS[i % len(_COLOURS)], across, up) for i, block in enumerate(plan.blocks)),
            f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#555"/>',
            f'<path d="M0 {bound:.1f}H{_WIDTH}" stroke="#c1121f" stroke-width="2" stroke-dasharray="8 5"/>',
            f'<text y="{_HEIGHT + 20}">first step</text>',
            f'<text x="{_WIDTH}" y="{_HEIGHT + 20}" text-anchor="end">step {len(plan.steps)}</text>',
            f'<text transform="translate(-10 {_HEIGHT}) rotate(-90)">offset in the arena</text>',
            "</svg>\n",
        ]
    )


def _block(block: Block, colour: str, across: float, up: float) -> str:
    x, width = block.first * across, (block.last - block.first + 1) * across
    y, height = _HEIGHT - (block.offset + block.size) * up, block.size * up
    names = printable(", ".join(block.tensors))
    fits = height > 16 and width > _LETTER * len(names) + 8
    return (
        f"<g><title>{escape(names)}: {block.size:,} bytes at {block.offset:,}</title>"
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.2f}" fill="{colour}" '
        'stroke="#555" stroke-width="0.5"/>'
        + (f'<text x="{x + 4:.1f}" y="{y + 14:.1f}">{escape(names)}</text>' if fits else "")
        + "</g>"
    )

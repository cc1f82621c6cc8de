from aidge_onnx.ops.control_flow import If, Scan
from aidge_onnx.protos.changes import Added, Allowed, Form, Renamed, history, negative


def _branches_may_differ(form: Form) -> bool:
    """A runtime takes a size that it knows of one branch to hold for both."""
    pairs = zip(form.attributes["then_branch"].outputs, form.attributes["else_branch"].outputs, strict=True)
    sizes = ([v.shape and [dim if isinstance(dim, int) else None for dim in v.shape] for v in pair] for pair in pairs)
    return any(a != b for a, b in sizes)


history(If, {11: [Allowed("branches whose outputs may differ in shape", _branches_may_differ)]})
history(
    Scan,
    {
        9: [Added("batched", True), Renamed("directions", "scan_input_directions")],
        11: [negative("scan_input_axes", "scan_output_axes")],
    },
)

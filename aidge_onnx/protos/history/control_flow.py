from aidge_onnx.ops.control_flow import Scan
from aidge_onnx.protos.changes import Added, Renamed, history, negative

history(
    Scan,
    {
        9: [Added("batched", True), Renamed("directions", "scan_input_directions")],
        11: [negative("scan_input_axes", "scan_output_axes")],
    },
)

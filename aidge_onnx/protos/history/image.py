from aidge_onnx.ops.image import RoiAlign
from aidge_onnx.protos.changes import Added, history

history(RoiAlign, {16: [Added("coordinate_transformation_mode", "output_half_pixel")]})

"""Kernels, the registries that hold them, and the backends that come with the package."""

import aidge_onnx.backends.reference  # noqa: F401  (registered first, so that a user's kernel can replace one)

"""The default backend: loops generated for the shapes at hand.

`compiler` walks the graph and applies `rules`, which describe each operator as lazy tensors. `loops` turns those
that have to be stored into tiled loop nests, and `native` compiles and runs them.
"""

from aidge_onnx.backends.cpu.compiler import CpuCompiler

COMPILER = CpuCompiler()

"""Lazy tensors, and the one kind of loop nest that computes them all.

A convolution, a matrix product, a pool and a fused run of element-wise operators differ only in their strides.
"""

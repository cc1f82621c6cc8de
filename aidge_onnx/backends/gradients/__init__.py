"""The backward kernels of the `reference` backend, in plain NumPy. One file per family."""

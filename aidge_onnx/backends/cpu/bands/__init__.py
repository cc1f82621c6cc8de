"""Nests that pass rows from one to the next, as one kernel.

A task takes a band of rows through all the nests, so what lies between them is small and stays in the cache.
Rules know nothing of this: they store whole tensors, and only say where a reduction goes along rows.
"""

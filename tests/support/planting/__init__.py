"""Planting faults in every operator. benchmarks/planted_operators.py states the method."""

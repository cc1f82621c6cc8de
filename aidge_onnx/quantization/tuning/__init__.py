"""Adapting weights and biases, so that rounding costs less."""

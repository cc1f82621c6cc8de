"""Whether a result is right. `judge` decides."""

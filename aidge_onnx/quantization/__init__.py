"""From a float graph to one that computes in int8 or int16, with scales that are powers of two."""

"""What may clear a result that is beyond its tolerance: a known difference, a tie or the referee."""

"""From graph to graph: `opsets/`, `shapes/`, `renaming` and `simplify`. They share `surgery` and `dims`."""

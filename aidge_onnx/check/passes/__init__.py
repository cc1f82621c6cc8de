"""The walks over a graph that bring each result before the judge."""

"""Other shapes for a graph's inputs, and the mending of the nodes that hard-code the old ones."""

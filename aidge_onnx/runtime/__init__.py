"""From a graph and the shapes of its inputs to a program, and running it."""

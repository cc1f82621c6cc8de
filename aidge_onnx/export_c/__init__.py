"""From a graph to plain C: which kernel for which node, where each tensor lies, and the files."""

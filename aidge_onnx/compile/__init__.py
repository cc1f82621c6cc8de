"""From a graph and the types of its inputs to a Program. Start reading at `program`."""

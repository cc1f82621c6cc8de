"""Graph, Node, Value, Operator, and the types of values."""

"""Graph, Node, Value, their types, and the errors that everything else raises."""

"""How far a right result may be from the oracle's, element by element."""

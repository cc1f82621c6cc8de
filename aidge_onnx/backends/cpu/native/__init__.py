"""The loop language, and all that turns it into running machine code. It knows nothing of graphs."""

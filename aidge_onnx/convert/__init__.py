"""From one file to another, with proof that both compute the same."""

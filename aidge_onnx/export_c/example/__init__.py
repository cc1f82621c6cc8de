"""The example program that goes with each export, and the board that it can run on."""

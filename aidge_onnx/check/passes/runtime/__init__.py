"""Other runtimes, which can only be given models to run."""

"""What the operating system gives: worker processes, memory, locks, scratch folders and plugins."""

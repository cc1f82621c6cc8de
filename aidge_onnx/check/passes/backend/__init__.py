"""Our own backends, whose steps can be watched."""

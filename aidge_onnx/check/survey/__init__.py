"""A runtime or a backend on many small models, tallied by operator. Start reading at `surveying`."""

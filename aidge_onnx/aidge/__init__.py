"""To and from Eclipse Aidge, whose packages are the extra `[aidge]`."""

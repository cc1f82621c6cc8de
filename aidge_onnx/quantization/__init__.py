"""From a float graph to one of lower precision: int8, int16 or float16. It defines no operator and no kernel."""

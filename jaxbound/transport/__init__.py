"""Transport plans and duals between two samples, in NumPy float64 and with no statistics."""

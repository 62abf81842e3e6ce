"""Two-sided certificates from two samples. All final arithmetic is NumPy float64."""

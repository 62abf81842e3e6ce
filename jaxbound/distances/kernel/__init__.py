"""The energy and Gaussian kernel distances."""

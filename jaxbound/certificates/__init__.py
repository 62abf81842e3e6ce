"""One file for each certificate."""

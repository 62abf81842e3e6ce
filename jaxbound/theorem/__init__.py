"""Theorem 3.1 of Mbacke and Rivasplata (2024): its terms, its constants and its result."""

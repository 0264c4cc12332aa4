"""Algorithms, one to a file, and the parts they share."""

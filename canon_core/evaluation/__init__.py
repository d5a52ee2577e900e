"""Measure pose accuracy and correspondence error against ground truth."""

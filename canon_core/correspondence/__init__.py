"""Correspondence between two objects: `matching` transfers points, and `registration` aligns whole objects."""

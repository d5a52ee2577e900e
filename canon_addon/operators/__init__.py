"""Blender operators, grouped by feature."""

"""Loaded assets: their geometry, its filtering, and references."""

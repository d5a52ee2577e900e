"""Transforms and saves .blend files, and verifies each result."""

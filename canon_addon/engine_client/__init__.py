"""Locates and calls the engine process. This package does not import bpy."""

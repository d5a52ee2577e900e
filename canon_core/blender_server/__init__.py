"""The server that runs in a background Blender, where it imports, measures and renders assets for the engine.

It runs on Blender's Python, so it may import only itself, `canon_core.common`, Blender's modules and numpy.
"""

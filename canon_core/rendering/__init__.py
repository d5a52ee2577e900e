"""The client of the background Blender process, cameras, and rendered views."""

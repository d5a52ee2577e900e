"""Triangle meshes, rotations, and axis estimation from geometry alone."""

"""Read and modify the user's objects. This package has no engine or UI code."""

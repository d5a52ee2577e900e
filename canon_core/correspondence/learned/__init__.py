"""Trained point embeddings, after CorresPondenceNet: points match if they are nearest in a 128-dimensional space."""

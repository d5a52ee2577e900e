"""Find the up direction and the ground of scans, rooms and streets from their geometry."""

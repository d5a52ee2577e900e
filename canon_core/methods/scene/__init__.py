"""Poses that follow from what an asset rests on: the ground, a floor or a print bed."""

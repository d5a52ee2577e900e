"""Measure accuracy, speed and memory. `python -m benchmarks --help` lists the commands."""

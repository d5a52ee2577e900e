"""The default method: score candidate rotations from geometry and rendered views. `solver.py` is the entry point."""

from pathlib import Path

BUILT_IN_HEAD_PATH = Path(__file__).with_name("head.safetensors")  # here, so that importing it does not load scipy

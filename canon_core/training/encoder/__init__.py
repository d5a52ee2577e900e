"""Fine-tune DINOv2 into the built-in view encoder. This package is not part of the wheel."""

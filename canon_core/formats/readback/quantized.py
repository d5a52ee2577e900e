"""Compare positions that a format stores in integer steps."""

import numpy as np

from canon_core.common.types import Array
from canon_core.formats.readback import Comparison, Sample


def compare_quantized(transform: Array, source: Sample, output: Sample, steps: Array | float) -> Comparison:
    """Return a comparison in which each `output` coordinate stands for all values within half of its step."""
    errors = source.apply_transform(transform).compute_positions() - output.points
    half_steps = np.abs(steps) / 2
    return Comparison("the splat", transform, source, Sample(output.points + errors.clip(-half_steps, half_steps)))

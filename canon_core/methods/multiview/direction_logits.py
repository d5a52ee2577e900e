"""Score rotations from one view's prediction: for each canonical axis, a logit for every direction in camera axes.

The logit is a sum of von Mises-Fisher basis functions around fixed directions, so any view can score any rotation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS

BASIS_COUNT = 128  # the centers are 18° apart
BASIS_CONCENTRATION = 20.0  # a basis function falls to a third of its peak at the neighboring centers
DIRECTION_LOGITS_SHAPE = (3, BASIS_COUNT)

_LATTICE_Z = 1 - (2 * np.arange(BASIS_COUNT) + 1) / BASIS_COUNT
_LATTICE_XY = np.sqrt(1 - _LATTICE_Z**2) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(BASIS_COUNT))
_BASIS_CENTERS = np.stack([_LATTICE_XY.real, _LATTICE_XY.imag, _LATTICE_Z])  # a Fibonacci lattice
_SIGNED_AXES = np.concatenate([np.eye(3), -np.eye(3)])
# (18, 24): whether each octahedral rotation maps each signed axis of a frame to each canonical axis.
_AXIS_ASSIGNMENT = (_SIGNED_AXES @ OCTAHEDRAL_ROTATIONS.swapaxes(1, 2) > 0.5).reshape(24, -1).T
BASIS_CONSTANTS = tuple(array.astype(np.float32) for array in (_SIGNED_AXES, _BASIS_CENTERS, _AXIS_ASSIGNMENT))


def compute_view_logits(
    direction_logits: Any, cameras: Any, frames: Any, exp: Callable = np.exp, constants: tuple = BASIS_CONSTANTS
) -> Any:
    """Return each view's logit (..., n, F, 24) that `OCTAHEDRAL_ROTATIONS[t] @ frames[f]` is the canonical pose.

    `direction_logits` is (..., n, 3, BASIS_COUNT), `cameras` holds `camera_from_shape` (..., n, 3, 3), and `frames` is
    (..., F, 3, 3). Training passes torch tensors, `torch.exp`, and `constants` on the same device.
    """
    signed_axes, basis_centers, axis_assignment = constants
    directions = (signed_axes @ frames)[..., None, :, :, :] @ cameras[..., None, :, :].swapaxes(-1, -2)
    basis_values = exp(BASIS_CONCENTRATION * (directions @ basis_centers - 1))
    axis_logits = basis_values @ direction_logits[..., None, :, :].swapaxes(-1, -2)
    return axis_logits.reshape(*axis_logits.shape[:-2], -1) @ axis_assignment

"""Rotate and uniformly scale the Gaussian splat attributes other than position and normal."""

import math
from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from .types import Array

QUATERNION_NAMES = ("rot_1", "rot_2", "rot_3", "rot_0")  # x, y, z, w: PLY stores the real part first
LOG_SCALE_NAMES = ("scale_0", "scale_1", "scale_2")
BASE_COLOR_NAMES = ("f_dc_0", "f_dc_1", "f_dc_2")
HARMONIC_PREFIX = "f_rest_"
MAX_DEGREE = 8  # trainers use 3, and a few 4


class Columns(Protocol):
    """A table with one row for each splat, whose columns have the PLY property names."""

    def get_columns(self, *names: str) -> Array:
        """Return the columns `names` as an (N, len(names)) array."""

    def set_columns(self, names: Sequence[str], values: Array, /) -> None:
        """Replace the columns `names` with `values` (N, len(names))."""


def has_splat_columns(names: Collection[str]) -> bool:
    """Return whether the property `names` are those of a Gaussian splat."""
    return all(name in names for name in (*QUATERNION_NAMES, "scale_0", "opacity"))


class SplatTransform:
    """The `rotation` (3, 3) and the uniform `scale`, prepared for tables with the columns `names`.

    Raises:
        ValueError: The `f_rest_*` columns in `names` are not complete spherical harmonic bands.
    """

    def __init__(self, names: Collection[str], rotation: Array, scale: float = 1.0) -> None:
        count = sum(name.startswith(HARMONIC_PREFIX) for name in names)
        self._harmonic_names = [f"{HARMONIC_PREFIX}{index}" for index in range(count)]
        self._scale_names = [name for name in LOG_SCALE_NAMES if name in names]
        degree = math.isqrt(count // 3 + 1) - 1
        is_complete = count == 3 * ((degree + 1) ** 2 - 1) and all(name in names for name in self._harmonic_names)
        if not is_complete or degree > MAX_DEGREE:
            raise ValueError(f"{count} f_rest values are not complete harmonic bands of degree 1 to {MAX_DEGREE}")
        self._rotation, self._scale = rotation, scale
        self._band_matrices = [_compute_band_matrix(band, rotation) for band in range(1, degree + 1)]

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns that `transform_columns` may modify."""
        return (*QUATERNION_NAMES, *self._scale_names, *self._harmonic_names)

    def transform_columns(self, columns: Columns) -> None:
        """Transform the orientations, log scales and spherical harmonics in `columns`, in place."""
        quaternions = rotate_quaternions(self._rotation, columns.get_columns(*QUATERNION_NAMES))
        columns.set_columns(QUATERNION_NAMES, quaternions)
        if self._scale != 1 and self._scale_names:
            columns.set_columns(self._scale_names, columns.get_columns(*self._scale_names) + math.log(self._scale))
        channel_size = len(self._harmonic_names) // 3  # the order is channel-major: red, green, blue
        for offset in range(0, len(self._harmonic_names), channel_size or 1):
            for band, matrix in enumerate(self._band_matrices, 1):
                names = self._harmonic_names[offset + band**2 - 1 : offset + (band + 1) ** 2 - 1]
                columns.set_columns(names, columns.get_columns(*names) @ matrix.T)


def rotate_quaternions(rotation: Array, xyzw: Array) -> Array:
    """Left-multiply `xyzw` (..., 4) by `rotation` (3, 3), as a linear map that preserves signs and lengths."""
    trace, axis = np.trace(rotation), (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    outer_product = np.empty((4, 4))  # 4 q qᵀ, for the quaternion q of `rotation`
    outer_product[:3, :3] = rotation + rotation.T + (1 - trace) * np.eye(3)
    outer_product[3] = outer_product[:, 3] = [*axis, 1 + trace]
    row = outer_product[outer_product.diagonal().argmax()]
    x, y, z, w = row / np.linalg.norm(row) * (-1 if row[3] < 0 else 1)
    return xyzw @ np.array([[w, -z, y, x], [z, w, -x, y], [-y, x, w, z], [-x, -y, -z, w]]).T


def compute_harmonic_matrix(degree: int, rotation: Array) -> Array:
    """Return the matrix (K, K) that rotates one color channel's K coefficients of the bands from 1 to `degree`."""
    matrix = np.zeros(((degree + 1) ** 2 - 1,) * 2)
    for band in range(1, degree + 1):
        indices = slice(band**2 - 1, (band + 1) ** 2 - 1)
        matrix[indices, indices] = _compute_band_matrix(band, rotation)
    return matrix


def _compute_band_matrix(band: int, rotation: Array) -> Array:
    """Return the matrix that maps a band's coefficients so that the value along `d` moves to `rotation @ d`.

    A band is closed under rotation, so the least-squares fit over any generic directions is exact.
    """
    directions = np.random.default_rng(0).normal(size=(8 * (2 * band + 1), 3))
    rotated_basis = _evaluate_harmonics(band, directions @ rotation.T)
    return np.linalg.lstsq(rotated_basis, _evaluate_harmonics(band, directions), rcond=None)[0]


def _evaluate_harmonics(band: int, directions: Array) -> Array:
    """Return one band of real harmonics at `directions` (N, 3), with the Condon-Shortley sign, up to a factor."""
    x, y, z = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).T
    legendre = np.polynomial.Legendre.basis(band)
    columns = []
    for signed_order in range(-band, band + 1):
        order = abs(signed_order)
        norm = math.sqrt((2 if order else 1) * math.factorial(band - order) / math.factorial(band + order))
        values = norm * legendre.deriv(order)(z) * (-x - 1j * y) ** order
        columns.append(values.imag if signed_order < 0 else values.real)
    return np.column_stack(columns)

"""Accuracy of the default method on real meshes that were not used in training. Skipped without the corpus."""

import csv

import numpy as np
import pytest

from canon_core.geometry.symmetry import compute_pose_errors

SAMPLE_COUNT = 20
TOLERANCE_RADIANS = np.radians(10)
# Regression limits, set two meshes below the measured counts because renders vary between machines.
MIN_UPRIGHT_COUNT, MIN_CORRECT_COUNT, MIN_PRESERVED_COUNT = 17, 16, 18


@pytest.fixture(scope="module")
def samples(shared):
    """Return the path and the symmetry of evenly spaced meshes of the `dev` split, which are in the canonical pose."""
    with (shared / "corpus/manifest.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "dev"]
    indices = np.linspace(0, len(rows) - 1, SAMPLE_COUNT).astype(int)
    return [(shared / "corpus" / rows[index]["path"], rows[index]["symmetry"]) for index in indices]


def test_randomly_rotated_meshes_are_recovered(samples, solve_pose, sample_rotation):
    upright_count = correct_count = 0
    for path, symmetry in samples:
        rotation = sample_rotation()
        residual = solve_pose(path, rotation).rotation @ rotation
        upright_count += compute_pose_errors(residual, "cinf") < TOLERANCE_RADIANS
        correct_count += compute_pose_errors(residual, symmetry) < TOLERANCE_RADIANS
    assert upright_count >= MIN_UPRIGHT_COUNT
    assert correct_count >= MIN_CORRECT_COUNT


def test_canonical_meshes_keep_their_pose(samples, solve_pose):
    errors = [compute_pose_errors(solve_pose(path).rotation, symmetry) for path, symmetry in samples]
    assert np.sum(np.array(errors) < TOLERANCE_RADIANS) >= MIN_PRESERVED_COUNT

"""Fixtures that generate, rotate and solve synthetic assets."""

import numpy as np
import pytest

from canon_core import synthetic
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.options import Options
from canon_core.sources import RotatedSource

FIRST_HELD_OUT_SEED = 500  # training used only lower seeds


@pytest.fixture(scope="session")
def make_model():
    return lambda category, seed=0: synthetic.generate_model(category, FIRST_HELD_OUT_SEED + seed)


@pytest.fixture
def sample_rotation():
    rng = np.random.default_rng(7)
    return lambda: sample_random_rotation(rng)


@pytest.fixture(scope="session")
def solve_pose(engine):
    def solve_rotated_source(source, rotation=None, reference=None, **options):
        asset = engine.open(source if rotation is None else RotatedSource(source, rotation))
        return engine.solve(asset, Options(**options), reference)

    return solve_rotated_source

"""Pose rules that the engine applies for every interface."""

import numpy as np

from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, compute_rotation_angle
from canon_core.sources import Mesh, RotatedSource

UTM_POSITION = (5e5, 4e6, 120)


def test_asset_in_map_coordinates_is_rotated_only_with_turn_maps(engine, make_model, sample_rotation):
    mesh, rotation = make_model("chair").mesh, OCTAHEDRAL_ROTATIONS[9]
    source = Mesh(mesh.vertices @ rotation.T + UTM_POSITION, mesh.faces, mesh.colours)
    for asset in (engine.open(RotatedSource(source, sample_rotation())), engine.open(source)):
        pose = engine.solve(asset)
        assert np.array_equal(pose.transform, np.eye(4))
        assert pose.status == "review"
        assert "map coordinates" in pose.notes[0]
    assert compute_rotation_angle(engine.solve(asset, turn_maps=True).rotation, rotation.T) < 1e-3

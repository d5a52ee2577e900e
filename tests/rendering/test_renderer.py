"""Rendered views, and validation of meshes that are given as arrays."""

import numpy as np
import pytest
import trimesh
from PIL import Image

from canon_core.errors import AssetError
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle
from canon_core.rendering.views import Camera, fit_orthographic_camera, rotation_from_orbit
from canon_core.sources import Mesh


@pytest.mark.parametrize("distance", [None, 3.0])
def test_depth_matches_projection(engine, distance):
    ball = trimesh.creation.icosphere(4)
    asset = engine.open(Mesh(np.array(ball.vertices), np.array(ball.faces)))
    rotations = [rotation_from_orbit(azimuth, 20) for azimuth in (0, 100)]
    cameras = [
        Camera(rotation, distance, 0.4) if distance else fit_orthographic_camera(rotation, asset.hull_vertices)
        for rotation in rotations
    ]
    points = asset.surface_samples.points
    visible = asset.render_views(cameras, 96).compute_visibility(points)
    cosines = np.array([points @ rotation[2] for rotation in rotations])
    assert visible[cosines > 0.7].all()
    assert not visible[cosines < -0.2].any()


def test_view_is_independent_of_other_cameras(engine, make_model):
    asset = engine.open(make_model("couch").mesh)
    cameras = [
        fit_orthographic_camera(
            rotation_from_axis_angle(UP_AXIS, roll) @ rotation_from_orbit(35, 25), asset.hull_vertices
        )
        for roll in (0, np.pi / 2)
    ]
    wide, tall = asset.render_views(cameras, 64).compute_shaded_images()
    assert np.isclose(wide, asset.render_views(cameras[:1], 64).compute_shaded_images()[0], atol=0.01).mean() > 0.99
    normals = asset.render_views(cameras, 64).normal
    assert (
        np.isclose(np.rot90(normals[0]) @ rotation_from_axis_angle(UP_AXIS, np.pi / 2).T, normals[1], atol=0.01).mean()
        > 0.99
    )
    assert np.isclose(np.rot90(wide) < 1, tall < 1).mean() > 0.99


def test_edge_on_sheet_has_empty_mask(engine):
    asset = engine.open(Mesh(np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]]), np.array([[0, 1, 2]])))
    assert not asset.render_views(
        [fit_orthographic_camera(rotation_from_orbit(0, 0), asset.hull_vertices)], 32
    ).mask.any()


def render_textured_quad(engine, pixels, path):
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.fromarray(pixels), baseColorFactor=[255] * 4, alphaMode="MASK"
    )
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
    visual = trimesh.visual.TextureVisuals(corners, material=material)
    trimesh.Trimesh(np.pad(corners, ((0, 0), (0, 1))), [[0, 1, 2], [0, 2, 3]], visual=visual).export(path)
    asset = engine.open(path)
    return asset.render_views([fit_orthographic_camera(rotation_from_orbit(0, 0), asset.hull_vertices)], 64)


def test_views_show_texture_color_and_alpha(engine, tmp_path):
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[:, :4] = (255, 0, 0, 255)
    views = render_textured_quad(engine, pixels, tmp_path / "a.glb")
    np.testing.assert_allclose(views.color[0, 32, 16], [1, 0, 0], atol=0.05)
    assert views.mask[0, 32, [16, 48]].tolist() == [True, False]


def test_textures_do_not_leak_between_assets(engine, tmp_path):
    for index, color in enumerate(np.tile(np.eye(3), (10, 1))):
        pixels = np.full((8, 8, 4), [*255 * color, 255], np.uint8)
        views = render_textured_quad(engine, pixels, tmp_path / f"{index}.glb")
        np.testing.assert_allclose(views.color[0, 32, 32], color, atol=0.05)


def test_previous_asset_renders_identically(engine, make_model):
    first = engine.open(make_model("chair").mesh)
    expected = first.render_thumbnails([np.eye(3)], 32)
    engine.open(make_model("mug").mesh).render_thumbnails([np.eye(3)], 32)
    assert np.array_equal(first.render_thumbnails([np.eye(3)], 32), expected)


TRIANGLE = np.eye(3)


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [
        (Mesh(np.zeros((0, 3))), "shape"),
        (Mesh(np.zeros((5, 2))), "shape"),
        (Mesh(TRIANGLE * np.nan, np.array([[0, 1, 2]])), "NaN"),
        (Mesh(TRIANGLE, np.array([[0, 1, 3]])), "from 0 to 2, not 0 to 3"),
        (Mesh(TRIANGLE, np.array([[0.0, 1, 2]])), "integers"),
        (Mesh(TRIANGLE, np.array([[0, 1, 1]])), "no faces with any area"),
        (Mesh(TRIANGLE), "too few points"),
        (Mesh(TRIANGLE, np.array([[0, 1, 2]]), TRIANGLE * 255), "from 0 to 1"),
    ],
)
def test_invalid_arrays_report_cause(engine, mesh, cause):
    with pytest.raises(AssetError, match=cause):
        engine.open(mesh)

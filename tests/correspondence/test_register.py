import json

import numpy as np
import pytest
import trimesh

from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.correspondence.registration import register_shapes
from canon_core.geometry.affine import transform_points
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import compute_rotation_angle, sample_random_rotation
from canon_core.rendering.views import THREE_QUARTER_ROTATION
from canon_core.sources import Mesh
from canon_core.synthetic import generate_model, write_glb
from tests.support.depth_scan import simulate_depth_scan
from tests.support.formats import write_files
from tests.support.landmarks import compute_diagonal, generate_animal_mesh

ROTATION = sample_random_rotation(np.random.default_rng(5))


def compute_error_degrees(registration):
    return np.degrees(compute_rotation_angle(registration.rotation @ ROTATION, np.eye(3)))


@pytest.mark.parametrize("as_cloud", [False, True])
def test_register_aligns_scaled_scan_with_its_mesh(engine, as_cloud):
    mesh = generate_animal_mesh(3)
    scan = simulate_depth_scan(engine, mesh, np.random.default_rng(int(as_cloud)))
    source = Mesh(100 * scan.vertices @ ROTATION.T + 40, None if as_cloud else scan.faces)
    registration = register_shapes(PreparedShape.from_source(engine, source), PreparedShape.from_source(engine, mesh))
    assert registration.mode == "same surface" and registration.confidence > 0.85
    errors = np.linalg.norm(
        transform_points(registration.to_matrix(with_scale=True), source.vertices) - scan.vertices, axis=1
    )
    assert errors.max() < 0.01 * compute_diagonal(mesh)


def test_register_aligns_part_with_its_mesh(engine):
    mesh = generate_animal_mesh(3)
    points = TriangleMesh(mesh.vertices, mesh.faces).surface_samples.points
    part = points[points[:, 1] < -0.1]
    registration = register_shapes(
        PreparedShape.from_source(engine, Mesh(part @ ROTATION.T)), PreparedShape.from_source(engine, mesh)
    )
    assert registration.scale == 1
    np.testing.assert_allclose(
        transform_points(registration.to_matrix(with_scale=False), part @ ROTATION.T), part, atol=0.01
    )


def test_register_orients_front_scans_of_other_couches(engine):
    target, errors = PreparedShape.from_source(engine, generate_model("couch", 0).mesh), []
    for seed in range(1, 6):
        scan = simulate_depth_scan(
            engine, generate_model("couch", seed).mesh, np.random.default_rng(seed), THREE_QUARTER_ROTATION
        )
        errors.append(
            compute_error_degrees(
                register_shapes(PreparedShape.from_source(engine, Mesh(scan.vertices @ ROTATION.T, scan.faces)), target)
            )
        )
    assert np.sum(np.array(errors) < 10) >= 4


@pytest.fixture
def couch_paths(tmp_path):
    """An OBJ couch at three times its size with a sidecar file, and a GLB of another couch."""
    mesh = generate_model("couch", 1).mesh
    lines = trimesh.Trimesh(3 * mesh.vertices @ ROTATION.T, mesh.faces, process=False).export(file_type="obj")
    (tmp_path / "a.obj").write_text(f"# made by a test\nmtllib a.mtl\n{lines}")
    (tmp_path / "a.mtl").write_text("newmtl plain\n")
    write_glb(generate_model("couch", 0).mesh, tmp_path / "b.glb")
    return tmp_path / "a.obj", tmp_path / "b.glb"


@pytest.mark.parametrize("with_scale", [False, True])
def test_register_changes_only_vertex_positions(run_canon, couch_paths, tmp_path, with_scale):
    status, line, stderr = run_canon("register", *couch_paths, "--out", tmp_path / "out", *["--scale"] * with_scale)
    record, written = json.loads(line), tmp_path / "out" / "a.obj"
    assert status == 0 and record["output"] == "a.obj" and ("--scale" in stderr) != with_scale
    assert (tmp_path / "out" / "a.mtl").read_text() == "newmtl plain\n"
    non_vertex_lines = [
        [row for row in path.read_text().splitlines() if not row.startswith("v ")] for path in (couch_paths[0], written)
    ]
    assert non_vertex_lines[0] == non_vertex_lines[1]
    output_mesh, target_mesh = (trimesh.load(path, force="mesh") for path in (written, couch_paths[1]))
    source_extents = np.ptp(generate_model("couch", 1).mesh.vertices, axis=0)[[0, 2, 1]]
    size = np.linalg.norm(target_mesh.extents) / np.linalg.norm(source_extents) if with_scale else 3
    np.testing.assert_allclose(output_mesh.extents, size * source_extents, rtol=0.02)
    np.testing.assert_allclose(output_mesh.bounds.mean(0), target_mesh.bounds.mean(0), atol=0.02)
    if with_scale:
        (tmp_path / "line.jsonl").write_text(line)
        assert run_canon("apply", tmp_path / "line.jsonl", couch_paths[0], "--out", tmp_path / "again")[0] == 0
        np.testing.assert_allclose(trimesh.load(tmp_path / "again" / "a.obj").bounds, output_mesh.bounds, atol=1e-5)


def test_register_copies_aligned_file(run_canon, couch_paths, tmp_path):
    assert run_canon("register", couch_paths[1], couch_paths[1], "--out", tmp_path / "out")[0] == 0
    assert (tmp_path / "out" / "b.glb").read_bytes() == couch_paths[1].read_bytes()


def test_register_does_not_overwrite_inputs(run_canon, couch_paths, tmp_path):
    (tmp_path / "other").mkdir()
    duplicate = tmp_path / "other" / "b.glb"
    duplicate.write_bytes(couch_paths[1].read_bytes())
    for arguments in ((*couch_paths, "--out", tmp_path), (duplicate, couch_paths[1], "--out", tmp_path)):
        status, _, stderr = run_canon("register", *arguments)
        assert status == 2 and "overwrite" in stderr


def test_register_does_not_overwrite_target_sidecar_files(run_canon, tmp_path):
    model = b"mtllib material.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 2\nf 1 2 3\nf 1 2 4\nf 1 3 4\nf 2 3 4\n"
    materials = {"scans/material.mtl": b"newmtl scan\n", "library/material.mtl": b"newmtl chair\n"}
    write_files(tmp_path, {"scans/scan.obj": model, "library/chair.obj": model} | materials)
    library = tmp_path / "library"
    status, _, stderr = run_canon("register", tmp_path / "scans/scan.obj", library / "chair.obj", "--out", library)
    assert (status, (library / "material.mtl").read_bytes()) == (2, b"newmtl chair\n")
    assert "would overwrite the input" in stderr


def test_register_replaces_foreign_file_only_with_overwrite(run_canon, couch_paths, tmp_path):
    existing = write_files(tmp_path, {"out/b.glb": b"the user's model"})
    arguments = ("register", couch_paths[1], couch_paths[1], "--out", existing.parent)
    status, _, errors = run_canon(*arguments)
    assert (status, existing.read_bytes()) == (1, b"the user's model")
    assert str(existing) in errors
    assert run_canon(*arguments, "--overwrite")[0] == 0
    assert existing.read_bytes() == couch_paths[1].read_bytes()

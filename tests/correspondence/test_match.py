import numpy as np
import pytest
import trimesh
from PIL import Image

from canon_core.correspondence import surface_features
from canon_core.correspondence.matching import match_shapes
from canon_core.correspondence.points_csv import read_points
from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.geometry.affine import WORLD_FROM_Y_UP
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.sources import Mesh
from canon_core.synthetic import write_glb
from tests.support.landmarks import (
    LANDMARK_VERTEX_INDICES,
    compute_diagonal,
    generate_animal_mesh,
    get_landmarks,
    save_points,
)

pytestmark = pytest.mark.usefixtures("cache_dinov2_tokens")

ROTATIONS = [sample_random_rotation(np.random.default_rng(seed)) for seed in range(2)]


def transform_mesh(mesh, rotation, scale=1.0):
    return Mesh(scale * mesh.vertices @ rotation.T + [0.3, -0.2, 0.1], mesh.faces)


@pytest.fixture(scope="module")
def animal_files(tmp_path_factory):
    """A randomly rotated GLB (Y up), its landmarks, and a randomly rotated PLY of another animal in millimeters."""
    directory, source, target = (
        tmp_path_factory.mktemp("match"),
        transform_mesh(generate_animal_mesh(0), ROTATIONS[0]),
        transform_mesh(generate_animal_mesh(1), ROTATIONS[1], 1e3),
    )
    write_glb(source, directory / "a.glb")
    trimesh.Trimesh(target.vertices, target.faces, process=False).export(directory / "b.ply")
    save_points(directory / "in.csv", get_landmarks(source) @ WORLD_FROM_Y_UP)
    return directory, source, target


def test_match_converts_points_between_file_axes(run_canon, animal_files, tmp_path):
    directory, _, target = animal_files
    output_path = tmp_path / "new" / "out.csv"
    assert (
        run_canon(
            "match", directory / "a.glb", directory / "b.ply", "--points", directory / "in.csv", "--out", output_path
        )[0]
        == 0
    )
    table = read_points(output_path)
    assert table.header == ["id", "x", "y", "z", "confidence"] and list(table.get_column("id")) == list(
        LANDMARK_VERTEX_INDICES
    )
    distances = np.linalg.norm(table.points[:, None] - get_landmarks(target), axis=2) / (
        1e3 * compute_diagonal(generate_animal_mesh(1))
    )
    assert distances.argmin(1).tolist() == list(range(len(LANDMARK_VERTEX_INDICES))), (
        "each landmark is nearest to its counterpart"
    )
    assert distances.diagonal().mean() < 0.04
    assert all(0 < float(cell) <= 1 for cell in table.get_column("confidence"))


def test_match_without_points_writes_corresponding_colors(run_canon, animal_files, tmp_path):
    directory, source, target = animal_files
    assert run_canon("match", directory / "a.glb", directory / "b.ply", "--out", tmp_path)[0] == 0
    colors = []
    for name, mesh in (("source", source), ("target", target)):
        colored = trimesh.load(tmp_path / f"{name}.glb", force="mesh", process=False)
        nearest = colored.kdtree.query(get_landmarks(mesh) @ WORLD_FROM_Y_UP)[1]
        colors.append(colored.visual.vertex_colors[nearest, :3] / 255)
    differences = np.linalg.norm(colors[0][:, None] - colors[1], axis=2)
    assert differences.diagonal().mean() < differences.mean() / 3
    assert np.asarray(Image.open(tmp_path / "match.png").convert("HSV"))[..., 1].mean() > 10


@pytest.mark.parametrize("as_cloud", [False, True])
def test_match_recovers_points_of_rotated_copy(engine, monkeypatch, as_cloud):
    # A copy has equal features from any set of views, so four widely spaced ones suffice.
    monkeypatch.setattr(surface_features, "CAMERA_ROTATIONS", surface_features.CAMERA_ROTATIONS[[0, 5, 7, 8]])
    mesh = generate_animal_mesh(2)
    points = TriangleMesh(mesh.vertices, mesh.faces).surface_samples.points
    source = Mesh(points) if as_cloud else Mesh(mesh.vertices, mesh.faces)
    correspondence = match_shapes(
        PreparedShape.from_source(engine, source),
        PreparedShape.from_source(engine, transform_mesh(source, ROTATIONS[0], 3)),
    )
    matches = correspondence.transfer_with_confidence(points[:300])
    errors = np.linalg.norm(matches.points - transform_mesh(Mesh(points[:300]), ROTATIONS[0], 3).vertices, axis=1)
    assert np.quantile(errors, 0.9) < 0.005 * 3 * compute_diagonal(mesh)
    assert np.median(matches.confidence) > 0.8 * correspondence.pair.confidence
    offset_points = mesh.vertices[[LANDMARK_VERTEX_INDICES["ear"]]] + [0, 0, 0.2]
    np.testing.assert_allclose(
        correspondence.transfer_points_with_offsets(offset_points),
        transform_mesh(Mesh(offset_points), ROTATIONS[0], 3).vertices,
        atol=0.1,
    )


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        (lambda points: points @ WORLD_FROM_Y_UP.T, r"read as (x, z, -y)"),
        (lambda points: points * 100, "multiplied by 0.01"),
        (lambda points: points / 1000, "multiplied by 1000"),
        (lambda points: points + np.eye(len(points), 3, -2) * 9, "line "),
    ],
)
def test_off_surface_points_are_rejected_with_hint(run_canon, animal_files, tmp_path, change, hint):
    directory = animal_files[0]
    points_path = save_points(tmp_path / "in.csv", change(read_points(directory / "in.csv").points))
    status, _, stderr = run_canon(
        "match", directory / "a.glb", directory / "b.ply", "--points", points_path, "--out", tmp_path / "o.csv"
    )
    assert status == 2 and "wrong axes or units" in stderr and hint in stderr
    assert not (tmp_path / "o.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("a.glb b.ply --points in.csv --out in.csv", 2, "would overwrite the input"),
        ("a.glb b.ply --points in.csv --out other.ply", 2, "name of a CSV file"),
        ("a.glb b.ply --points in.csv --out .", 2, "is a directory"),
        ("a.glb b.ply --out out.csv", 2, "with --points"),
        ("a.glb b.ply --out in.csv/colors", 2, "in.csv is not a directory"),
        ("a.glb none.ply --out colors", 2, "none.ply is not a file"),
        ("in.csv b.ply --out colors", 1, "in.csv: the file type '.csv' is unknown"),
        ("a.glb b.ply --out colors --embedding in.csv", 2, "in.csv cannot be read as an embedding"),
    ],
)
def test_usage_error_names_cause_and_writes_nothing(run_canon, animal_files, monkeypatch, arguments, status, cause):
    monkeypatch.chdir(animal_files[0])
    before = {path: path.read_bytes() for path in animal_files[0].iterdir()}
    code, _, stderr = run_canon("match", *arguments.split())
    assert code == status and cause in stderr
    assert {path: path.read_bytes() for path in animal_files[0].iterdir()} == before


@pytest.mark.parametrize("name", ["out.csv", "match.png"])
def test_match_replaces_foreign_file_only_with_overwrite(run_canon, animal_files, tmp_path, name):
    directory, existing = animal_files[0], tmp_path / name
    existing.write_bytes(b"the user's data")
    flags = ["--points", directory / "in.csv", "--out", existing] if name == "out.csv" else ["--out", tmp_path]
    arguments = ("match", directory / "a.glb", directory / "b.ply", *flags)
    status, _, errors = run_canon(*arguments)
    assert (status, existing.read_bytes(), list(tmp_path.iterdir())) == (1, b"the user's data", [existing])
    assert str(existing) in errors
    assert run_canon(*arguments, "--overwrite")[0] == 0
    assert existing.read_bytes() != b"the user's data"

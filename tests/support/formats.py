"""Transform a file, and check the result with independent readers."""

import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zstandard
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from canon_core.formats.discovery import AssetFiles
from canon_core.formats.writer import write_asset
from canon_core.geometry.affine import make_affine
from canon_core.methods.constraints import get_map_coordinates_pose
from canon_core.options import Placement
from canon_core.pipeline.targets import open_solve_targets
from canon_core.pose import Pose

SUPPORT_DIRECTORY = Path(__file__).parent
VALIDATOR_DIRECTORY = SUPPORT_DIRECTORY / "validator"
ROTATION_TRANSFORM = make_affine(Rotation.from_rotvec([0.4, -0.9, 0.6]).as_matrix())
SIMILARITY_TRANSFORM = make_affine(1.7 * ROTATION_TRANSFORM[:3, :3], np.array([0.3, -1.1, 0.8]))
OCTAHEDRAL_TRANSFORM = make_affine(np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]]))

SEED_STRATEGY = st.integers(0, 2**32 - 1)


def sample_transform(seed):
    """Return a random rotation (4, 4), with a scale and a translation for odd seeds."""
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return make_affine(rng.uniform(0.2, 5) * rotation, rng.normal(size=3)) if seed % 2 else make_affine(rotation)


def transform_file(source, transform, output_directory=None, engine=None, **placement):
    """Write one file under `transform`, in world axes. Return the output path and the notes."""
    output_directory = output_directory or Path(tempfile.mkdtemp(dir=source.parent, prefix="out-"))
    asset, call_blender = AssetFiles(source.parent, (source.name,)), engine and engine.blender_client.run_blend_job
    result = write_asset(asset, transform, output_directory, Placement(**placement), call_blender)
    return output_directory / source.name, result.notes


@dataclass(frozen=True, eq=False)
class ImportedScene:
    """Points (frames, N, 3) in world axes, and each bone with its parent."""

    points: np.ndarray
    bones: tuple[str, ...]

    def compute_relative_error(self, transformed, transform):
        """Return the distance of `transformed` from this scene under `transform`, relative to the scene's extent."""
        expected = self.points @ transform[:3, :3].T + transform[:3, 3]
        if transformed is None or expected.shape != transformed.points.shape or self.bones != transformed.bones:
            return np.inf
        extent = max(np.ptp(expected.reshape(-1, 3), axis=0).max(), np.abs(expected).max())
        return np.abs(expected - transformed.points).max() / extent


def reimport_files(paths, fbx_importer="native", python=sys.executable):
    """Return the scene that a new Blender process imports from each file, or None if the import fails."""
    with tempfile.TemporaryDirectory() as directory:
        archive_path = Path(directory, "scenes.npz")
        subprocess.run(
            [python, SUPPORT_DIRECTORY / "reimport.py", archive_path, fbx_importer, *paths],
            check=True,
            capture_output=True,
        )
        with np.load(archive_path) as arrays:
            return [
                ImportedScene(arrays[f"points{index}"], tuple(arrays[f"bones{index}"]))
                if f"points{index}" in arrays
                else None
                for index in range(len(paths))
            ]


def has_validator():
    return bool(shutil.which("node")) and (VALIDATOR_DIRECTORY / "node_modules").is_dir()


def run_gltf_validator(paths):
    """Return the codes of the errors that the Khronos validator finds in each file."""
    process = subprocess.run(["node", VALIDATOR_DIRECTORY / "validate.js", *paths], check=True, capture_output=True)
    return [set(codes) for codes in json.loads(process.stdout)]


def write_files(directory, files):
    """Write `files` by their relative names, and return the path of the first."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory / next(iter(files))


def list_files(directory):
    names = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    return sorted(name for name in names if not name.startswith(".canon/"))


def read_decompressed(path):
    with zstandard.open(path) as file:
        return b"".join(iter(lambda: file.read(2**20), b""))


def apply_transform(transform, points):
    return points @ transform[:3, :3].T + transform[:3, 3]


def convert_to_y_up(transform):
    """Return `transform` in the axes of a Y-up file."""
    world_from_file = make_affine(np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]))
    return world_from_file.T @ transform @ world_from_file


def extract_rotation(transform):
    return transform[:3, :3] / np.cbrt(np.linalg.det(transform))


def run_cli_checked(*arguments, exit_code=0):
    """Run `canon` in a subprocess, check its exit code, and return its output."""
    process = subprocess.run([sys.executable, "-m", "canon_core", *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == exit_code, process.stdout + process.stderr
    return process.stdout + process.stderr


def read_report(output_directory):
    lines = map(json.loads, (output_directory / "report.jsonl").read_text(encoding="utf-8").splitlines())
    return {line["input"]: line for line in lines}


def read_output_files(directory):
    return {name: (directory / name).read_bytes() for name in list_files(directory) if name != "report.jsonl"}


def write_placed_file(engine, source, placement, get_rotation=None, output_directory=None):
    """Write a file as a run does, with `get_rotation(target)` as the solver. Return its path and the placed poses."""
    placed_poses = {}
    with open_solve_targets(AssetFiles(source.parent, (source.name,)), placement, engine) as targets:
        for target in targets:
            asset = engine.open(target.source)
            fixed_pose = None if placement.turn_maps else get_map_coordinates_pose(asset)
            pose = Pose(np.eye(3) if get_rotation is None else get_rotation(target), np.zeros(3), 1.0, "ok")
            placed_poses[target.name] = target.place_pose(fixed_pose or pose, asset.vertices)
    transforms = {name: placed.transform for name, placed in placed_poses.items()}
    output, _ = transform_file(source, transforms.get(None, transforms), output_directory, engine, **vars(placement))
    return output, placed_poses

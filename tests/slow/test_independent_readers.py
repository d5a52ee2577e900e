"""Rotate real files, with and without baking, and compare input and output in ufbx, assimp, three.js and pxr.

CANON_TEST_FILES names the directory. `pytest -s` lists the error of each file in each reader that can load its input.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from canon_core import formats
from canon_core.formats.conventions import read_file_axes
from canon_core.formats.discovery import discover_assets
from canon_core.formats.writer import write_asset
from canon_core.geometry.affine import change_basis
from canon_core.options import Placement
from tests.support import independent_readers as readers
from tests.support.blender import REPOSITORY_ROOT
from tests.support.formats import ROTATION_TRANSFORM, convert_to_y_up, run_gltf_validator

SHARED_DIRECTORIES = [REPOSITORY_ROOT.parent / "shared" / name for name in ("formats", "faults")]
DIRECTORIES = [Path(name)] if (name := os.environ.get("CANON_TEST_FILES")) else SHARED_DIRECTORIES
MAX_RELATIVE_ERROR = 1e-4
MESH_FORMATS = ("fbx", "gltf", "obj", "ply", "stl")


def read_or_none(read_points, path):
    try:
        return read_points(path)
    except (RuntimeError, ValueError):
        return None


def is_plausible(points):
    """A reader that starts at the wrong byte of a binary file gives denormal or non-finite coordinates."""
    return points is not None and points.size > 0 and 1e-30 < np.abs(points).max() < np.inf


@pytest.mark.parametrize("bake", [False, True])
@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: directory.name)
def test_outputs_equal_transformed_inputs(tmp_path, directory, bake):
    if not (directory.is_dir() and readers.has_three()):
        pytest.skip("needs sample files in CANON_TEST_FILES, and three.js from .ci/install-formats")
    assets = [asset for asset in discover_assets([directory], tmp_path).assets if not asset.name.endswith(".blend")]
    for asset in assets:
        write_asset(asset, ROTATION_TRANSFORM, tmp_path, Placement(bake=bake), None)
    primary_names = {name: asset.name for asset in assets for name in asset.files}
    paths = [root / name for name in primary_names for root in (directory, tmp_path)]
    fbx_paths, errors = [path for path in paths if formats.get_format_name(path) == "fbx"], {}
    readers_by_name = {
        "ufbx": (dict(zip(fbx_paths, readers.read_with_ufbx(fbx_paths), strict=True)).get, ("fbx",)),
        "three.js": (dict(zip(paths, readers.read_with_three(paths), strict=True)).get, MESH_FORMATS),
        "assimp": (readers.read_with_assimp, MESH_FORMATS),
        "pxr": (readers.read_with_pxr, ("usd",)),
    }
    for name, primary_name in primary_names.items():
        format_name = formats.get_format_name(Path(name))
        file_transform = change_basis(read_file_axes(directory / primary_name).T, ROTATION_TRANSFORM)
        for reader_name, (read_points, format_names) in readers_by_name.items():
            if format_name not in format_names:
                continue
            source_points, output_points = (read_or_none(read_points, root / name) for root in (directory, tmp_path))
            if not is_plausible(source_points):
                print(f"    n/a {reader_name:8} {name}")
                continue
            is_converted = format_name == "fbx" and reader_name != "ufbx"
            transform = convert_to_y_up(ROTATION_TRANSFORM) if is_converted else file_transform
            errors[name, reader_name] = readers.compute_relative_error(source_points, output_points, transform)
            print(f"{errors[name, reader_name]:7.1e} {reader_name:8} {name}")
    assert errors
    assert not {key: error for key, error in errors.items() if error > MAX_RELATIVE_ERROR}
    gltf_names = [name for name in primary_names if formats.get_format_name(Path(name)) == "gltf"]
    codes = (run_gltf_validator([root / name for name in gltf_names]) for root in (directory, tmp_path))
    assert not {name: after - before for name, before, after in zip(gltf_names, *codes, strict=True) if after - before}

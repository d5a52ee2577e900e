"""Read shapes of one category with named landmarks, in Canon's, KeypointNet's or SHREC'20's layout."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from canon_core import formats
from canon_core.common.types import Array
from canon_core.correspondence.point_validation import OffSurfaceError, validate_points_on_surface
from canon_core.correspondence.points_csv import read_points
from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.engine import Engine
from canon_core.errors import UsageError
from canon_core.formats import limits
from canon_core.formats.conventions import read_world_from_file
from canon_core.formats.guards import prefix_asset_errors
from canon_core.geometry.affine import WORLD_FROM_Y_UP
from canon_core.sources import Mesh, RotatedSource

_PARSE_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    RecursionError,
    zipfile.BadZipFile,
    MatReadError,
)


@dataclass(frozen=True, eq=False)
class AnnotatedSource:
    """A shape with landmarks. Equal ids correspond, and `points` (K, 3) are in the file's axes and units."""

    name: str
    source: Path | Mesh
    ids: tuple[str, ...]
    points: Array
    world_from_file: Array

    def __post_init__(self) -> None:
        if not self.ids or self.points.shape != (len(self.ids), 3) or not np.isfinite(self.points).all():
            raise UsageError(f"{self.name} needs landmarks, each with an id and three finite coordinates")
        if len(set(self.ids)) < len(self.ids):
            duplicate_id = next(name for name in self.ids if self.ids.count(name) > 1)
            raise UsageError(f"{self.name} has two landmarks with the id {duplicate_id!r}")

    def load_shape(self, engine: Engine, rotation: Array | None = None) -> "AnnotatedShape":
        """Import the shape, optionally rotated by `rotation` (3, 3), and validate its landmarks."""
        source = self.source if rotation is None else RotatedSource(self.source, rotation)
        with prefix_asset_errors(self.name):
            shape = PreparedShape.from_source(engine, source, self.name)
        world_from_file = self.world_from_file if rotation is None else rotation @ self.world_from_file
        try:
            validate_points_on_surface(shape, self.points, world_from_file)
        except OffSurfaceError as error:
            raise UsageError(f"the landmark {self.ids[error.index]!r}: {error}") from None
        return AnnotatedShape(shape, self.ids, shape.from_world(self.points @ world_from_file.T))


@dataclass(frozen=True, eq=False)
class AnnotatedShape:
    """An imported shape, with its landmarks (K, 3) in its normalized coordinates."""

    prepared_shape: PreparedShape
    ids: tuple[str, ...]
    points: Array

    def find_shared_landmarks(self, other: "AnnotatedShape") -> tuple[list[int], list[int]]:
        """Return the indices of the common landmarks in this shape and in `other`."""
        ids = [name for name in self.ids if name in other.ids]
        return [self.ids.index(name) for name in ids], [other.ids.index(name) for name in ids]


def read_annotations(path: Path) -> list[AnnotatedSource]:
    """Read a directory or a KeypointNet .json file. At least two shapes must share a landmark id."""
    if path.is_file() and path.suffix.lower() == ".json":
        shapes = _read_keypointnet(path)
    elif not path.is_dir():
        raise UsageError(f"{path} is neither a directory of annotated shapes nor one of KeypointNet's .json files")
    elif (path / "gts").is_dir():
        shapes = [_read_shrec(file) for file in sorted((path / "gts").glob("*.mat"))]
    else:
        files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        shapes = [
            *_read_csv_annotations(files),
            *(_read_npz_annotations(file) for file in files if file.suffix.lower() == ".npz"),
        ]
    if len(shapes) < 2:
        raise UsageError(
            f"{path} contains {len(shapes)} annotated shapes, and at least 2 are needed: "
            "each is a model with a CSV file of the same name, which has the columns id, x, y and z"
        )
    ids = [name for shape in shapes for name in shape.ids]
    if len(set(ids)) == len(ids):
        raise UsageError(f"no two shapes in {path} have a landmark with the same id")
    return shapes


def _read_csv_annotations(files: list[Path]) -> Iterator[AnnotatedSource]:
    csv_paths = {file.stem: file for file in files if file.suffix.lower() == ".csv"}
    models = [file for file in files if file.suffix.lower() in formats.SUFFIXES]
    for model in models:
        if model.stem not in csv_paths:
            raise UsageError(f"{model} has no landmarks: {model.stem}.csv is missing")
        table = read_points(csv_paths[model.stem])
        ids = tuple(cell.strip().casefold() for cell in table.get_column("id") or ())
        if not ids or "" in ids:
            location = f", line {table.line_numbers[ids.index('')]}," if ids else ""
            raise UsageError(f"{table.path}{location} needs a column id that names each landmark")
        with prefix_asset_errors(model):
            yield AnnotatedSource(model.name, model, ids, table.points, read_world_from_file(model))


def _read_npz_annotations(path: Path) -> AnnotatedSource:
    with _translate_parse_errors(path):
        with zipfile.ZipFile(path) as archive, prefix_asset_errors(path):
            limits.BYTE_LIMIT.check_count(sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            vertices, faces = (file["vertices"], file["faces"]) if "faces" in file else (file["points"], None)
            ids, points = tuple(map(str, file["kp_id"].tolist())), file["kp_xyz"].astype(float)
        return AnnotatedSource(path.name, Mesh(vertices @ WORLD_FROM_Y_UP.T, faces), ids, points, WORLD_FROM_Y_UP)


def _read_keypointnet(path: Path) -> list[AnnotatedSource]:
    with _translate_parse_errors(path):
        models = json.loads(path.read_bytes())
        if len({model["class_id"] for model in models}) > 1:
            raise UsageError(
                f"{path} contains several categories, whose ids do not correspond: pass one category's file"
            )
        shapes = []
        for model in models:
            name = f"{model['class_id']}/{model['model_id']}"
            if not re.fullmatch(r"[\w-]+/[\w-]+", name):
                raise ValueError(f"{name!r} is not a valid class_id/model_id")
            ids = tuple(str(keypoint["semantic_id"]) for keypoint in model["keypoints"])
            points = np.array([keypoint["xyz"] for keypoint in model["keypoints"]], float)
            cloud = _read_pcd(path.absolute().parent.parent / "pcds" / f"{name}.pcd")
            shapes.append(AnnotatedSource(name, Mesh(cloud @ WORLD_FROM_Y_UP.T), ids, points, WORLD_FROM_Y_UP))
        return shapes


def _read_pcd(path: Path) -> Array:
    with _translate_parse_errors(path):
        header, marker, rows = path.read_bytes().partition(b"DATA ascii")
        if not marker or not re.search(rb"FIELDS\s+x\s+y\s+z\b", header):
            raise ValueError("only text PCD files that begin with the fields x, y and z are supported")
        return np.loadtxt(rows.decode().splitlines(), usecols=(0, 1, 2), ndmin=2)


def _read_shrec(path: Path) -> AnnotatedSource:
    model = path.parent.parent / "models" / f"{path.stem}.obj"
    with _translate_parse_errors(path):
        ground_truth = loadmat(path)
        ids = tuple(str(int(number)) for number in ground_truth["points"].ravel())
        return AnnotatedSource(model.name, model, ids, ground_truth["centroids"].astype(float), WORLD_FROM_Y_UP)


@contextmanager
def _translate_parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _PARSE_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise UsageError(f"{path} cannot be read: {cause}") from None

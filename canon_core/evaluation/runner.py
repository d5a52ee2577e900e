"""Rotate correctly posed models, solve their poses, and record the residual rotations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canon_core.assets.reference import Reference
from canon_core.batch.references import ReferenceFile, ReferenceResolver
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.errors import AssetError, UsageError
from canon_core.evaluation.labels import ModelLabel
from canon_core.evaluation.metrics import sample_metric_cloud
from canon_core.formats import SUFFIXES
from canon_core.formats.discovery import AssetFiles, discover_assets
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, rotation_from_axis_angle, sample_random_rotation
from canon_core.geometry.symmetry import HEADING_INDICES, classify_symmetry
from canon_core.options import Options, Placement
from canon_core.pipeline.targets import get_reference_source, open_solve_targets
from canon_core.sources import RotatedSource

TILT_RANGE_RADIANS = np.radians([12, 25])
_ROTATION_SAMPLERS = {
    "axis": lambda rng: rng.choice(OCTAHEDRAL_ROTATIONS),
    "heading": lambda rng: OCTAHEDRAL_ROTATIONS[rng.choice(HEADING_INDICES)],
    "tilt": lambda rng: rotation_from_axis_angle(np.eye(3)[0], rng.choice([-1, 1]) * rng.uniform(*TILT_RANGE_RADIANS)),
    "clean": lambda _: np.eye(3),
}


@dataclass(frozen=True, eq=False)
class ModelTrials:
    """A model's cloud (1024, 3) in its correct pose, and the results of its R `test_rotations` (R, 3, 3)."""

    name: str
    category: str
    symmetry: str
    has_exact_pose: bool
    cloud: Array
    test_rotations: Array
    residual_rotations: Array
    is_confident: Array


@dataclass(frozen=True)
class SkippedModel:
    """A model that could not be read or solved."""

    name: str
    error_message: str


def find_models(
    directory: Path,
    output_directory: Path,
    references: ReferenceResolver,
    labels: Mapping[Path, ModelLabel] | None,
    limit: int | None,
    seed: int,
) -> list[tuple[AssetFiles, ModelLabel]]:
    """Return up to `limit` random assets of `directory`, except unlabeled ones and those that are their reference."""
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a directory")
    models = []
    for asset in discover_assets([directory], output_directory).assets:
        path = asset.paths[0].resolve()
        label = ModelLabel() if labels is None else labels.get(path)
        if label and ((file := references.find_reference(asset)) is None or file.path.resolve() != path):
            models.append((asset, label))
    if not models:
        condition = f"({', '.join(SUFFIXES)})" if labels is None else "from --labels"
        raise UsageError(f"found no models {condition} in {directory}")
    return [models[index] for index in np.sort(np.random.default_rng(seed).permutation(len(models))[:limit])]


def sample_test_rotations(input_pose: str, model_count: int, rotation_count: int, seed: int) -> Array:
    """Return rotations (`model_count`, `rotation_count`, 3, 3) for a value of `--pose`.

    All models share the `random` rotations, as CC requires. The other kinds are drawn for each model, because their
    difficulty varies: a few shared headings could all be the identity.
    """
    rng, shape = np.random.default_rng(seed), (model_count, rotation_count, 3, 3)
    if input_pose == "random":
        return np.broadcast_to([sample_random_rotation(rng) for _ in range(rotation_count)], shape)
    return np.reshape([_ROTATION_SAMPLERS[input_pose](rng) for _ in range(model_count * rotation_count)], shape)


def run_trials(
    engine: Engine,
    models: Sequence[tuple[AssetFiles, ModelLabel]],
    references: ReferenceResolver,
    options: Options | None,
    rotations: Array,
) -> Iterator[ModelTrials | SkippedModel]:
    """Yield each model's result under its `rotations`. If `options` is None, the identity is the prediction."""
    open_file: ReferenceFile | None = None
    reference: Reference | None = None
    for (model, label), model_rotations in zip(models, rotations, strict=True):
        try:
            if options is not None and (required_file := references.find_reference(model)) != open_file:
                reference = None if required_file is None else open_reference(engine, required_file.path)
                open_file = required_file
            yield _run_model_trials(engine, model, label, reference, options, model_rotations)
        except AssetError as error:
            yield SkippedModel(model.name, str(error))


def open_reference(engine: Engine, path: Path) -> Reference:
    """Import the reference at `path`. Errors name the file."""
    try:
        return engine.reference(get_reference_source(path, Placement()), path.name)
    except AssetError as error:
        raise AssetError(f"the reference {path.name} cannot be used: {error}") from None


def _run_model_trials(
    engine: Engine,
    model: AssetFiles,
    label: ModelLabel,
    reference: Reference | None,
    options: Options | None,
    rotations: Array,
) -> ModelTrials:
    residuals, is_confident = rotations.copy(), np.zeros(len(rotations), bool)
    with open_solve_targets(model, Placement(), engine) as (target,):
        mesh = engine.open(target.source).mesh
        for index, rotation in enumerate(rotations):
            if options is not None:
                asset = engine.open(RotatedSource(target.source, rotation))
                pose = engine.solve(asset, options, reference, turn_maps=True)
                residuals[index], is_confident[index] = pose.rotation @ rotation, pose.status == "ok"
    directory, separator, _ = model.name.partition("/")
    category = directory if separator else model.root.name
    symmetry = label.symmetry or classify_symmetry(mesh, np.eye(3))
    cloud = sample_metric_cloud(mesh.surface_samples.points)
    return ModelTrials(model.name, category, symmetry, label.has_exact_pose, cloud, rotations, residuals, is_confident)

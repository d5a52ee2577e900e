"""Train a head: compute examples, fit the networks for each fold and for all assets, and calibrate out of fold."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import expit

from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.errors import AssetError, UsageError
from canon_core.geometry.symmetry import classify_symmetry
from canon_core.methods.multiview.head import PoseHead, load_head
from canon_core.methods.multiview.reference_features import get_reference_features
from canon_core.options import Options
from canon_core.training import dataset
from canon_core.training.augmentation import HEAD_COPY_AUGMENTATIONS
from canon_core.training.dataset import MIN_ASSET_COUNT, TrainingAsset
from canon_core.training.head import calibration, optimization
from canon_core.training.head.calibration import CalibrationTrial
from canon_core.training.head.feature_cache import EXAMPLE_VIEW_COUNT, HeadExample, get_cached_example

MAX_TRIAL_COUNT = 1200  # enough to fit about 30 weights
REFERENCES_PER_CATEGORY = 4
MAX_CATEGORY_WEIGHT = 2.5

ExamplesByAsset = dict[TrainingAsset, list[HeadExample]]
ProgressTracker = Callable[[Sequence[Any], str], Iterable[Any]]
"""Yields the items of a stage while it shows progress under the stage's name."""


@dataclass(frozen=True, eq=False)
class HoldoutResults:
    """The asset, `confidence` (N,) and `is_correct` (N,) of each trial."""

    assets: Sequence[TrainingAsset]
    confidence: Array
    is_correct: Array


@dataclass(frozen=True, eq=False)
class HeadTrainingResult:
    """A trained head and its validation results.

    `with_reference` is None if the assets have no categories. `skipped` maps each unreadable asset to its error.
    """

    head: PoseHead
    without_reference: HoldoutResults
    with_reference: HoldoutResults | None
    skipped: dict[str, str] = field(default_factory=dict)

    def format_summary(self) -> Iterator[str]:
        """Yield one line for each skipped asset and for each validation result."""
        yield from (f"Skipped {name}: {reason}" for name, reason in self.skipped.items())
        for label, results in (("no reference", self.without_reference), ("with a reference", self.with_reference)):
            if results is not None:
                is_ok = results.confidence >= Options.threshold
                accuracy = f"{results.is_correct.mean():.1%} of {len(is_ok):,} trials correct"
                precision = f", of which {results.is_correct[is_ok].mean():.1%} correct" if is_ok.any() else ""
                yield f"Held out, {label}: {accuracy}; {is_ok.mean():.1%} ok{precision}"


def train_head(
    engine: Engine,
    assets: Sequence[TrainingAsset],
    copy_count: int,
    synthetic_count: int,
    track_progress: ProgressTracker,
) -> HeadTrainingResult:
    """Train on `assets`, `copy_count` augmented copies of each, and `synthetic_count` models of each generator."""
    examples, skipped = collect_examples(engine, assets, copy_count, synthetic_count, track_progress)
    head_by_asset: dict[TrainingAsset, PoseHead] = {}
    folds = dataset.split_folds([asset for asset in examples if not asset.is_synthetic])
    for fold in track_progress([*folds, []], "Fitting networks"):  # the last fit holds out nothing
        head = fit_networks(examples, held_out=set(fold))
        head_by_asset |= dict.fromkeys(fold, head)
    symmetries = {asset: examples[asset][0].symmetry for asset in head_by_asset}
    return replace(calibrate_head(engine, head, head_by_asset, symmetries, track_progress), skipped=skipped)


def collect_examples(
    engine: Engine,
    assets: Sequence[TrainingAsset],
    copy_count: int,
    synthetic_count: int,
    track_progress: ProgressTracker,
    view_count: int = EXAMPLE_VIEW_COUNT,
) -> tuple[ExamplesByAsset, dict[str, str]]:
    """Return the examples of each asset, of which a real asset's first is not augmented, and errors by asset name."""
    examples, skipped = {}, {}
    for asset in track_progress(assets, "Encoding assets"):
        try:
            symmetry = asset.symmetry or classify_symmetry(engine.open(asset.source).mesh, np.eye(3))
            examples[asset] = [
                get_cached_example(engine, asset, symmetry, index, view_count) for index in range(copy_count + 1)
            ]
        except AssetError as error:
            skipped[asset.name] = str(error)
    if len(examples) < MIN_ASSET_COUNT:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(skipped.items())[:5])
        raise UsageError(f"only {len(examples)} assets are readable; at least {MIN_ASSET_COUNT} are required{reasons}")
    synthetic_assets = list(dataset.generate_synthetic_assets(synthetic_count))
    for index, asset in enumerate(track_progress(synthetic_assets, "Encoding generated shapes")):
        copy_index = 1 + index % len(HEAD_COPY_AUGMENTATIONS)
        examples[asset] = [get_cached_example(engine, asset, asset.symmetry or "none", copy_index, view_count)]
    return examples, skipped


def fit_networks(examples: ExamplesByAsset, held_out: Container[TrainingAsset] = ()) -> PoseHead:
    """Return the built-in head with both networks fitted without `held_out`. Rare categories are oversampled."""
    assets = [asset for asset in examples if asset not in held_out]
    sizes = dataset.count_category_sizes(assets)
    selected, sampling_weights = [], []
    for asset in assets:
        rarity = 1 if asset.is_synthetic else dataset.TYPICAL_CATEGORY_SIZE / sizes[asset.category]
        selected += examples[asset]
        sampling_weights += [min(MAX_CATEGORY_WEIGHT, rarity**0.5)] * len(examples[asset])
    built_in = load_head(None)
    return replace(
        built_in,
        geometry_layers=optimization.fit_geometry_head(selected),
        view_layers=optimization.fit_view_head(selected, np.array(sampling_weights), built_in.view_layers),
    )


def calibrate_head(
    engine: Engine,
    head: PoseHead,
    head_by_asset: dict[TrainingAsset, PoseHead],
    symmetries: dict[TrainingAsset, str],
    track_progress: ProgressTracker,
    round_count: int = 1,
) -> HeadTrainingResult:
    """Fit the score and confidence weights of `head` to `round_count` trials of each asset.

    `head_by_asset` gives each asset a head that was not trained on it.
    """
    rng, assets = np.random.default_rng(0), list(head_by_asset) * round_count
    ranks = rng.permutation(len(assets))
    sampled_assets = [asset for asset, rank in zip(assets, ranks, strict=True) if rank < MAX_TRIAL_COUNT]
    trials = [
        calibration.run_calibration_trial(engine, asset, symmetries[asset], head_by_asset[asset], rng)
        for asset in track_progress(sampled_assets, "Solving held-out assets")
    ]
    head = calibration.fit_absolute_weights(head, trials)
    fitted_heads = {
        fold_head: replace(fold_head, absolute_weights=head.absolute_weights) for fold_head in head_by_asset.values()
    }
    head_by_asset = {asset: fitted_heads[fold_head] for asset, fold_head in head_by_asset.items()}
    reference_trials = _build_reference_trials(engine, trials, head_by_asset, track_progress)
    if not reference_trials:
        return HeadTrainingResult(head, _evaluate_holdout(head, trials), None)
    head = calibration.fit_relative_weights(head, reference_trials)
    return HeadTrainingResult(head, _evaluate_holdout(head, trials), _evaluate_holdout(head, reference_trials))


def _build_reference_trials(
    engine: Engine,
    trials: Sequence[CalibrationTrial],
    head_by_asset: dict[TrainingAsset, PoseHead],
    track_progress: ProgressTracker,
) -> list[CalibrationTrial]:
    """Pair each trial with up to `REFERENCES_PER_CATEGORY` references of its category, from other families."""
    references_by_category: dict[str, dict[str, TrainingAsset]] = defaultdict(dict)
    for asset in head_by_asset:
        by_family = references_by_category[asset.category]
        if asset.category not in dataset.UNCATEGORIZED_LABELS and len(by_family) < REFERENCES_PER_CATEGORY:
            by_family.setdefault(asset.family, asset)
    references = [asset for by_family in references_by_category.values() for asset in by_family.values()]
    reference_trials = []
    for reference in track_progress(references, "Encoding references"):
        matching_trials = [
            trial
            for trial in trials
            if trial.asset.category == reference.category and trial.asset.family != reference.family
        ]
        if matching_trials:
            loaded = engine.reference(reference.source, reference.name)
            features = get_reference_features(loaded, head_by_asset[reference], engine.encoder, with_views=True)
            reference_trials += [
                trial.with_reference(features, head_by_asset[trial.asset]) for trial in matching_trials
            ]
    return reference_trials


def _evaluate_holdout(head: PoseHead, trials: Sequence[CalibrationTrial]) -> HoldoutResults:
    terms, is_correct = calibration.evaluate_trials(head, trials)
    confidence = expit(terms @ head.calibration_weights[int(trials[0].reference_features is not None)])
    return HoldoutResults([trial.asset for trial in trials], confidence, is_correct)

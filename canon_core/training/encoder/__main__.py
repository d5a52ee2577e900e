"""Build the built-in encoder and head. `tune` is the step that benefits from a GPU."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.progress import track

from canon_core import synthetic
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.methods.multiview import BUILT_IN_HEAD_PATH, head_migration
from canon_core.methods.multiview.head import PoseHead
from canon_core.methods.pose_prior import PRIOR_WEIGHTS_PATH
from canon_core.perception.devices import select_device
from canon_core.perception.encoder import BUILT_IN_ENCODER_PATH, ViewEncoder
from canon_core.tensor_file import write_tensor_file
from canon_core.training.dataset import TrainingAsset, generate_synthetic_asset, is_held_out, list_training_assets
from canon_core.training.encoder import prior_fit, probes
from canon_core.training.encoder.batches import GROUP_FRACTIONS, DeviceMeshDataset, compute_sampling_weights
from canon_core.training.encoder.export import export_onnx, write_category_layer
from canon_core.training.encoder.extra_corpus import iter_extra_assets, resolve_symmetry
from canon_core.training.encoder.mesh_copies import load_mesh_groups
from canon_core.training.encoder.model import load_dinov2_weights
from canon_core.training.encoder.train import EncoderTrainer, EncoderTrainingConfig, EncoderTrainingModel
from canon_core.training.head import calibration, cross_validation, optimization
from canon_core.training.view_head import export_layers

CREDIT = "Trained on generated shapes, and on freely licensed models by the makers listed in Canon's docs/training.md"
SYNTHETIC_COUNT, SCENE_COUNT = 24, 250  # for each generator
GEOMETRY_COPY_COUNT, GEOMETRY_SYNTHETIC_COUNT = 4, 24
TRIAL_ROUND_COUNT = 3
FEATURE_MAP_ASSET_COUNT = 1000
HELD_OUT_KIT_PIECE_SEEDS = range(1000, 1012)

app = typer.Typer(help=__doc__, add_completion=False)
CorpusArgument = Annotated[Path, typer.Argument(help="The directory of glTF files, with manifest.csv.")]
ExtraCorpusArgument = Annotated[Path, typer.Argument(help="The directory of .npz shards, with manifest.csv.")]


@app.command("tune")
def run_training(
    corpus: CorpusArgument,
    extra_corpus: ExtraCorpusArgument,
    checkpoint: Annotated[Path, typer.Argument(help="The file to write. If it exists, training resumes from it.")],
    start_from: Annotated[Path | None, typer.Option(help="A checkpoint to start from, instead of DINOv2.")] = None,
    step_count: Annotated[int, typer.Option("--steps")] = EncoderTrainingConfig.step_count,
    batch_size: Annotated[int, typer.Option("--sets", help="Sets of four views.")] = EncoderTrainingConfig.batch_size,
    learning_rate: float = EncoderTrainingConfig.learning_rate,
    large_view_fraction: Annotated[float, typer.Option(help="The fraction of steps with 224 px views.")] = 0.0,
    drop_rate: Annotated[float, typer.Option(help="The stochastic depth of the last block, for long runs.")] = 0.0,
    device: str = "auto",
) -> None:
    """Train the encoder and the view head on all but the held-out families."""
    torch_device, extra_assets = select_device(device), list(iter_extra_assets(extra_corpus))
    groups = load_mesh_groups(_list_corpus_assets(corpus), extra_assets, SYNTHETIC_COUNT, SCENE_COUNT)
    dataset = DeviceMeshDataset([mesh for meshes in groups for mesh in meshes], torch_device)
    sampling_weights = compute_sampling_weights(groups, GROUP_FRACTIONS)
    del groups, extra_assets  # several gigabytes, of which `dataset` has a copy
    model = EncoderTrainingModel(dataset.categories, drop_rate)
    if start_from:
        model.load_checkpoint(start_from)
    else:
        model.encoder.initialize_from_dinov2(load_dinov2_weights())
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    config = EncoderTrainingConfig(step_count, batch_size, learning_rate, large_view_fraction)
    EncoderTrainer(model, dataset, sampling_weights, config).run_training(checkpoint)


@app.command("finish")
def export_models(corpus: CorpusArgument, extra_corpus: ExtraCorpusArgument, checkpoint: Path) -> None:
    """Write the encoder, the head and the pose prior into the package, calibrated on held-out extra assets."""
    model = EncoderTrainingModel(["unused"])
    model.load_checkpoint(checkpoint)
    export_onnx(model.encoder, BUILT_IN_ENCODER_PATH, f"Tuned from DINOv2 (Meta AI, Apache 2.0). {CREDIT}")
    fit_categories(corpus, extra_corpus)
    held_out = [resolve_symmetry(asset) for asset in iter_extra_assets(extra_corpus) if is_held_out(asset)]
    with Engine() as engine:
        examples, _ = cross_validation.collect_examples(
            engine, _list_corpus_assets(corpus), GEOMETRY_COPY_COUNT, GEOMETRY_SYNTHETIC_COUNT, track, view_count=0
        )
        geometry_layers = optimization.fit_geometry_head(
            [example for copies in examples.values() for example in copies]
        )
        head = calibration.create_uncalibrated_head(geometry_layers, export_layers(model.view_head))
        head.save_weights(BUILT_IN_HEAD_PATH)  # the axes of references are estimated with the built-in head
        symmetries = {asset: asset.symmetry or "none" for asset in held_out if asset.is_front_known}
        result = cross_validation.calibrate_head(
            engine, head, dict.fromkeys(symmetries, head), symmetries, track, TRIAL_ROUND_COUNT
        )
        result.head.save_weights(BUILT_IN_HEAD_PATH, CREDIT)
        print(*result.format_summary(), sep="\n")
        _write_pose_prior(engine, held_out, result.head)


@app.command("fit-categories")
def fit_categories(corpus: CorpusArgument, extra_corpus: ExtraCorpusArgument) -> None:
    """Fit the category output of the built-in encoder, which stays frozen."""
    assets = probes.select_probe_assets(_list_corpus_assets(corpus), iter_extra_assets(extra_corpus))
    probe = probes.fit_category_probe(assets, _embed_assets(assets, [ViewEncoder()])[0])
    write_category_layer(BUILT_IN_ENCODER_PATH, probe.category_names, probe.layer)
    print(f"Categories of held-out families: {probe.accuracy:.1%} correct")
    print(f"Set MIN_CATEGORY_PROBABILITY to {probe.min_probability:.2f} for {probes.TARGET_PRECISION:.0%} precision")


@app.command("fit-feature-map")
def fit_feature_map(
    corpus: CorpusArgument,
    extra_corpus: ExtraCorpusArgument,
    previous_encoder: Annotated[Path, typer.Argument(help="The encoder.onnx of an earlier release.")],
    features_version: Annotated[str, typer.Argument(help="The FEATURES_VERSION of that release.")],
) -> None:
    """Fit the linear map through which the heads of an earlier release run on the built-in encoder."""
    assets = probes.select_probe_assets(_list_corpus_assets(corpus), iter_extra_assets(extra_corpus))
    embeddings = _embed_assets(assets[:FEATURE_MAP_ASSET_COUNT], [ViewEncoder(), ViewEncoder(path=previous_encoder)])
    layer, explained_variance = probes.fit_feature_map(embeddings[0], embeddings[1])
    tensors = {head_migration.FEATURE_MAP_TENSOR_NAME: layer.astype(np.float16)}
    path = head_migration.get_feature_map_path(features_version)
    write_tensor_file(path, head_migration.FEATURE_MAP_FORMAT, tensors, {})
    print(f"The map explains {explained_variance:.1%} of the variance on held-out assets")


def _write_pose_prior(engine: Engine, held_out: list[TrainingAsset], head: PoseHead) -> None:
    """Fit the prior to generated kit pieces and to `held_out`, with half of those whose front is unknown."""
    assets = [asset for index, asset in enumerate(held_out) if asset.is_front_known or index % 2 == 0]
    for category in synthetic.KIT_PIECE_GENERATORS:
        assets += [generate_synthetic_asset(category, seed) for seed in HELD_OUT_KIT_PIECE_SEEDS]
    rng, examples = np.random.default_rng(0), list[prior_fit.PriorExample]()
    for asset in track(assets, "Simulating input poses"):
        examples += prior_fit.simulate_inputs(engine, asset, asset.symmetry or "none", head, rng)
    PRIOR_WEIGHTS_PATH.write_text(json.dumps(prior_fit.fit_prior_weights(examples), indent=2) + "\n", encoding="utf-8")


def _list_corpus_assets(corpus: Path) -> list[TrainingAsset]:
    return list_training_assets(corpus, corpus / "manifest.csv")


def _embed_assets(assets: list[TrainingAsset], encoders: list[ViewEncoder]) -> Array:
    """Return the embeddings (encoders, assets, views, ...)."""
    seeds = track(range(len(assets)), "Encoding assets")
    return np.stack([probes.embed_random_views(assets[seed], encoders, seed) for seed in seeds], axis=1)


if __name__ == "__main__":
    app()

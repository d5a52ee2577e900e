"""List the training assets, count their categories and split them for validation."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from canon_core import formats, synthetic
from canon_core.errors import UsageError
from canon_core.formats.csv_table import read_csv_table
from canon_core.geometry.symmetry import SYMMETRIES
from canon_core.sources import Mesh

SYNTHETIC_GROUP = "generated"  # never held out
MIN_ASSET_COUNT = 20
FOLD_COUNT = 3
UNCATEGORIZED_LABELS = ("", "misc")
TYPICAL_CATEGORY_SIZE = 20  # assets
KIT_PIECE_OVERSAMPLING = 3  # only kit pieces teach the head that an asset can have no canonical pose
HOLDOUT_PERCENT = 10  # of the families


@dataclass(frozen=True, eq=False)
class TrainingAsset:
    """An asset in its canonical pose.

    `symmetry` is one of `SYMMETRIES`, or None if it must be measured. Assets of one `group` are held out together.
    Assets of one `family` are variants of one model. Unless `is_front_known`, only the up axis is a label.
    """

    name: str
    source: Path | Mesh
    symmetry: str | None
    group: str
    family: str = ""
    category: str = ""
    is_front_known: bool = True

    @property
    def is_synthetic(self) -> bool:
        """Whether `canon_core.synthetic` generated the asset."""
        return self.group == SYNTHETIC_GROUP


def list_training_assets(directory: Path, manifest: Path | None) -> list[TrainingAsset]:
    """Return the `train` rows of `manifest` or, if it is None, every supported file under `directory`."""
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a directory")
    if manifest is None:
        paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in formats.SUFFIXES)
        assets = [TrainingAsset(str(path), path, None, group=str(path)) for path in paths]
    else:
        assets = list(_read_manifest(directory, manifest))
    if len(assets) < MIN_ASSET_COUNT:
        raise UsageError(f"{directory} has {len(assets)} assets to train on; at least {MIN_ASSET_COUNT} are required")
    return assets


def generate_synthetic_asset(category: str, seed: int) -> TrainingAsset:
    """Generate the model of `category` and `seed` as a training asset."""
    model = synthetic.generate_model(category, seed)
    return TrainingAsset(f"generated {category} {seed}", model.mesh, model.symmetry, SYNTHETIC_GROUP, category=category)


def generate_synthetic_assets(count_per_category: int) -> Iterator[TrainingAsset]:
    """Yield `count_per_category` assets of each generator, and `KIT_PIECE_OVERSAMPLING` times as many kit pieces."""
    for category in synthetic.ALL_GENERATORS:
        factor = KIT_PIECE_OVERSAMPLING if category in synthetic.KIT_PIECE_GENERATORS else 1
        yield from (generate_synthetic_asset(category, seed) for seed in range(count_per_category * factor))


def count_category_sizes(assets: Iterable[TrainingAsset]) -> Counter[str]:
    """Count the real assets of each category. Each of `UNCATEGORIZED_LABELS` counts as `TYPICAL_CATEGORY_SIZE`."""
    sizes = Counter(asset.category for asset in assets if not asset.is_synthetic)
    return Counter({**sizes, **dict.fromkeys(UNCATEGORIZED_LABELS, TYPICAL_CATEGORY_SIZE)})


def split_folds(assets: Sequence[TrainingAsset]) -> list[list[TrainingAsset]]:
    """Split `assets` into `FOLD_COUNT` folds of similar size, by group or, with too few groups, by family or name."""
    for field_name in ("group", "family", "name"):
        assets_by_key = defaultdict(list)
        for asset in assets:
            assets_by_key[getattr(asset, field_name)].append(asset)
        if len(assets_by_key) >= FOLD_COUNT:
            break
    folds: list[list[TrainingAsset]] = [[] for _ in range(FOLD_COUNT)]
    for members in sorted(assets_by_key.values(), key=len, reverse=True):
        min(folds, key=len).extend(members)
    return folds


def is_held_out(asset: TrainingAsset) -> bool:
    """Return whether `asset` is in the encoder's validation set: `HOLDOUT_PERCENT` of the families."""
    return not asset.is_synthetic and zlib.crc32(asset.family.encode()) % 100 < HOLDOUT_PERCENT


def _read_manifest(directory: Path, manifest: Path) -> Iterator[TrainingAsset]:
    for line_number, row in read_csv_table(manifest, ("path",)).iter_records():
        location, split = f"{manifest}, line {line_number}", row.get("split", "train").lower()
        if not split:
            raise UsageError(f"{location}: the split is empty: write train, or another name to exclude the row")
        if split != "train":
            continue
        path = directory / row["path"].replace("\\", "/")
        symmetry = row.get("symmetry", "").lower() or None
        if not path.is_file():
            raise UsageError(f"{location}: {path} is not a file")
        if symmetry not in (None, *SYMMETRIES):
            raise UsageError(f"{location}: the symmetry {symmetry!r} is not one of {', '.join(SYMMETRIES)}")
        family = row.get("family") or str(path)
        yield TrainingAsset(str(path), path, symmetry, row.get("source") or family, family, row.get("category", ""))

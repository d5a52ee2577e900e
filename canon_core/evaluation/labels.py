"""Read the optional `--labels` file of `canon evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from canon_core.errors import UsageError
from canon_core.formats.csv_table import read_csv_table
from canon_core.geometry.symmetry import SYMMETRIES

SYMMETRY_LABELS = tuple(symmetry for symmetry in SYMMETRIES if symmetry != "free")
KIND_LABELS = ("artist", "cad", "scan")


@dataclass(frozen=True)
class ModelLabel:
    """A model's symmetry (None to measure it), and whether its pose is precise enough for the `exact` metric."""

    symmetry: str | None = None
    has_exact_pose: bool = True


def read_labels(path: Path) -> dict[Path, ModelLabel]:
    """Return the labels by resolved model path. The column `path` is relative to the file's directory."""
    labels: dict[Path, ModelLabel] = {}
    for line_number, cells in read_csv_table(path, ["path"]).iter_records():
        location, model_path = f"{path}, line {line_number}", path.parent / cells["path"].replace("\\", "/")
        symmetry, kind = cells.get("symmetry", "").casefold(), cells.get("kind", "").casefold()
        for column, value, choices in (("symmetry", symmetry, SYMMETRY_LABELS), ("kind", kind, KIND_LABELS)):
            if value and value not in choices:
                raise UsageError(f"{location}: {column} is {value!r}, expected one of {', '.join(choices)}")
        if not model_path.is_file():
            raise UsageError(f"{location}: {model_path} is not a file")
        label = ModelLabel(symmetry or None, has_exact_pose=kind in ("", "artist"))
        if labels.setdefault(model_path.resolve(), label) != label:
            raise UsageError(f"{location}: {cells['path']} already has different labels")
    return labels

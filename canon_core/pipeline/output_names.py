"""Name the files that are converted to another format."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from canon_core.options import Placement


def get_output_name(input_name: str, placement: Placement, is_ambiguous: bool = False) -> str:
    """Return the output path of a file. If another input has the same stem, the input's suffix is kept before it."""
    path = PurePosixPath(input_name)
    if not placement.format or path.suffix.lower() == f".{placement.format}":
        return input_name
    return f"{input_name if is_ambiguous else path.with_suffix('')}.{placement.format}"


def find_ambiguous_names(names: Sequence[str]) -> set[str]:
    """Return those of `names` that differ from another one only in their suffix."""
    stems = [name.rpartition(".")[0].casefold() for name in names]
    counts = Counter(stems)
    return {name for name, stem in zip(names, stems, strict=True) if counts[stem] > 1}

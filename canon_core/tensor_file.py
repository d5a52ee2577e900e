"""Read and write the versioned safetensors files that hold heads, library references and embeddings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from canon_core.common.filesystem import open_staging_directory, replace_file
from canon_core.common.types import Array
from canon_core.errors import UsageError


class TensorVersionError(UsageError):
    """The file has the expected format name and an unsupported version."""


@dataclass(frozen=True)
class TensorFormat:
    """The `name` and `version` stored in a file. `label` ("a head") and `version_remedy` appear in error messages."""

    name: str
    version: int
    label: str
    version_remedy: str


def write_tensor_file(
    path: Path, file_format: TensorFormat, tensors: Mapping[str, Array], metadata: Mapping[str, str]
) -> None:
    """Write `tensors` and `metadata` to `path` atomically."""
    header = {**metadata, "format": file_format.name, "version": str(file_format.version)}
    content = save({name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}, header)
    with open_staging_directory(path.parent) as staging_directory:
        temporary_path = staging_directory / "partial"
        temporary_path.write_bytes(content)
        replace_file(temporary_path, path)


def read_tensor_file(
    path: Path, file_format: TensorFormat, tensor_names: Iterable[str] | None = None
) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the tensors in `tensor_names` (default: all, sorted by name) and the metadata."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            name, version = metadata.get("format"), metadata.get("version")
            if name != file_format.name:
                raise UsageError(f"{path} is not {file_format.label}: format is {name!r}, not {file_format.name!r}")
            if version != str(file_format.version):
                raise TensorVersionError(
                    f"{path} is {file_format.label} from another version of Canon (format version is {version}, "
                    f"not {file_format.version}): {file_format.version_remedy}"
                )
            names = sorted(file.keys()) if tensor_names is None else tensor_names
            return {name: file.get_tensor(name) for name in names}, metadata
    except (OSError, SafetensorError, TypeError) as error:
        raise UsageError(f"{path} cannot be read as {file_format.label}: {error}") from None

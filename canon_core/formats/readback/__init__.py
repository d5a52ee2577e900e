"""Read the same sample of vertices from an input and from its output, for `verification`.

Each format's module provides `read_comparisons(edit, output_path)`. They locate vertices with code of their own:
an offset that an editor gets wrong would otherwise be wrong in the same way here, and the error would cancel.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from canon_core.common.types import Array
from canon_core.formats.scene_graph import NodeTree

Item = TypeVar("Item")

FILE_SAMPLE_COUNT = 512  # vertices of a file without nodes
NODE_SAMPLE_COUNT = 128  # nodes of a scene
MESH_SAMPLE_COUNT = 16  # vertices of each sampled mesh
BASIS_POINTS = np.vstack([np.zeros(3), np.eye(3)])  # sampled for a node whose content is never baked, such as a joint


@dataclass(frozen=True, eq=False)
class Sample:
    """Points (N, 3) as stored, and the matrix (4, 4) from their space to the file's."""

    points: Array
    matrix: Array = field(default_factory=lambda: np.eye(4))

    def apply_transform(self, transform: Array) -> "Sample":
        """Return the sample under `transform` (4, 4)."""
        return Sample(self.points, transform @ self.matrix)

    def compute_positions(self) -> Array:
        """Return the points (N, 3) in the file's space."""
        return self.points @ self.matrix[:3, :3].T + self.matrix[:3, 3]

    def compute_magnitudes(self) -> Array:
        """Return the magnitude (N,) of the terms that sum to each position, which bounds its rounding error."""
        return (np.abs(self.points) @ np.abs(self.matrix[:3, :3]).T + np.abs(self.matrix[:3, 3])).max(axis=1)


@dataclass(frozen=True, eq=False)
class Comparison:
    """`output` must equal `source` under `transform` (4, 4). `label` names the object in an error message."""

    label: str
    transform: Array
    source: Sample
    output: Sample


def select_indices(count: int, sample_count: int) -> list[int]:
    """Return at most `sample_count` evenly spaced indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, sample_count)).round().astype(int).tolist()


def select_nodes(nodes: Sequence[Item]) -> list[Item]:
    """Return at most `NODE_SAMPLE_COUNT` evenly spaced `nodes`."""
    return [nodes[index] for index in select_indices(len(nodes), NODE_SAMPLE_COUNT)]


def build_sample(rows: Sequence[Sequence[float | str]]) -> Sample:
    """Build a sample from `rows` of three numbers or tokens."""
    return Sample(np.array([[float(value) for value in row] for row in rows]).reshape(-1, 3))


def compute_world_matrices(
    tree: NodeTree[int], nodes: Iterable[int], compute_local_matrix: Callable[[int], Array]
) -> dict[int, Array]:
    """Return the matrices (4, 4) from local space to the file's, for `nodes` and their ancestors."""
    required_nodes, matrices = tree.include_ancestors(nodes), dict[int, Array]()
    for node, parent in tree.parents.items():
        if node in required_nodes:
            matrices[node] = (np.eye(4) if parent is None else matrices[parent]) @ compute_local_matrix(node)
    return matrices

"""Generate animals with identical topology, so that their vertices correspond."""

import numpy as np

from canon_core.sources import Mesh
from canon_core.synthetic import OBJECT_GENERATORS, MeshBuilder


def generate_animal_mesh(seed: int) -> Mesh:
    builder = MeshBuilder(np.random.default_rng(seed))
    builder.segment_count = 12
    OBJECT_GENERATORS["animal"](builder)
    return builder.build_model().mesh


def _find_landmark_vertices() -> dict[str, int]:
    """Return the index of each landmark: the last vertex of a solid, which is the center of its far end."""
    builder = MeshBuilder(np.random.default_rng(0))
    builder.segment_count = 12
    OBJECT_GENERATORS["animal"](builder)
    last_indices = np.cumsum([len(vertices) for _, vertices, _ in builder._solids]) - 1
    solids = {"fore right": 2, "hind right": 4, "fore left": 6, "hind left": 8, "nose": 11, "ear": 12, "tail": 14}
    return {name: int(last_indices[solid]) for name, solid in solids.items()}


LANDMARK_VERTEX_INDICES = _find_landmark_vertices()


def get_landmarks(mesh: Mesh):
    return mesh.vertices[list(LANDMARK_VERTEX_INDICES.values())]


def compute_diagonal(mesh: Mesh) -> float:
    return float(np.linalg.norm(np.ptp(mesh.vertices, axis=0)))


def save_points(path, points, names=LANDMARK_VERTEX_INDICES):
    rows = (f"{name},{x!r},{y!r},{z!r}\n" for name, (x, y, z) in zip(names, points.tolist(), strict=True))
    path.write_text("id,x,y,z\n" + "".join(rows))
    return path

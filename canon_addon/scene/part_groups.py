"""Convert a part segmentation to vertex groups."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mathutils import Matrix, Vector
from mathutils.kdtree import KDTree

from ..errors import OperationError
from . import preconditions
from .assets import SceneAsset

GROUP_PREFIX = "part_"  # a group with the name of a bone, such as "head", would deform the mesh


def add_part_groups(
    asset: SceneAsset, world_from_points: Matrix, points: Any, labels: Any, names: Sequence[str]
) -> int:
    """Add a vertex group for each part to the meshes of `asset`, and return the number of new groups.

    Each vertex gets the label of the nearest of `points` (P, 3). `labels` (P,) index `names`, or are -1 for no part.
    """
    meshes: dict[Any, Any] = {member.data: member for member in asset.members if member.type == "MESH"}
    if not meshes:
        raise OperationError(f'"{asset.name}" has no mesh. Convert it to a mesh first')
    for member in meshes.values():
        preconditions.check_editable(member)
        preconditions.check_data_local(member)
    tree = KDTree(len(points))
    for index, point in enumerate(points.tolist()):
        tree.insert((world_from_points @ Vector(point))[:], index)
    tree.balance()
    point_labels, group_count = labels.tolist(), 0
    for data, member in meshes.items():
        indices_by_label, world = defaultdict(list), member.matrix_world.copy()
        for vertex in data.vertices:
            indices_by_label[point_labels[tree.find(world @ vertex.co)[1]]].append(vertex.index)
        for label in sorted(indices_by_label.keys() - {-1}):
            member.vertex_groups.new(name=GROUP_PREFIX + names[label]).add(indices_by_label[label], 1.0, "REPLACE")
            group_count += 1
    return group_count

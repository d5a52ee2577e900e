"""Cast rays at objects, to find the surface normal under a click."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import bpy
from bpy.types import Object
from mathutils import Vector

from .rotations import compute_angle_degrees, compute_cross_product

MAX_OCCLUDER_COUNT = 64  # the number of other objects' surfaces that a ray may pass through
MAX_COPLANAR_DEGREES = 0.5  # between normals of one flat face, after an exporter has rounded its vertices
PROBE_RADIUS_FRACTION = 0.03  # the distance of the flatness probes from the hit, relative to the object's size


@dataclass(frozen=True)
class RayHit:
    """A surface point in world space."""

    owner: Object
    position: Vector
    normal: Vector
    """Points toward the ray's origin, regardless of the face's winding."""


def cast_ray(origin: Vector, direction: Vector, objects: Collection[Object]) -> RayHit | None:
    """Return the first hit on `objects`. The ray passes through all other objects."""
    depsgraph = bpy.context.evaluated_depsgraph_get()
    for _ in range(MAX_OCCLUDER_COUNT):
        has_hit, position, normal, _, evaluated, matrix = bpy.context.scene.ray_cast(depsgraph, origin, direction)
        if not has_hit:
            break
        owner: Any = evaluated.original
        if owner.matrix_world != matrix:
            owner = _find_instancer(owner, matrix) or owner
        if owner in objects:
            return RayHit(owner, position, -normal if normal.dot(direction) > 0 else normal)
        origin = position + direction * (1e-5 * max(position.length, 1))
    return None


def is_flat_surface(hit: RayHit, size: float) -> bool:
    """Return whether at least 3 of 4 probes around `hit` are coplanar with it. `size` is the object's longest side."""
    radius = PROBE_RADIUS_FRACTION * size
    tangent = hit.normal.orthogonal().normalized()
    bitangent = compute_cross_product(hit.normal, tangent)
    origins = (hit.position + (hit.normal + side) * radius for side in (tangent, -tangent, bitangent, -bitangent))
    probes = (cast_ray(origin, -hit.normal, [hit.owner]) for origin in origins)
    return (
        sum(
            probe is not None and compute_angle_degrees(probe.normal, hit.normal) < MAX_COPLANAR_DEGREES
            for probe in probes
        )
        >= 3
    )


def _find_instancer(source: Object, matrix: object) -> Object | None:
    """Return the instancer of `source` at `matrix`: `Scene.ray_cast` reports only the instanced object."""
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        if (
            instance.parent
            and instance.object
            and instance.object.original == source
            and instance.matrix_world == matrix
        ):
            return instance.parent.original
    return None

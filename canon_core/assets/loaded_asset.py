"""An imported asset: its arrays, and geometry that is computed on first use."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from canon_core import formats
from canon_core.assets.geometry_filter import filter_geometry, find_object_vertices
from canon_core.common.color import GAMMA
from canon_core.common.placement import compute_pivot
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.geometry.descriptors import compute_descriptors
from canon_core.geometry.frames import find_candidate_frames
from canon_core.geometry.mesh import SurfaceSamples, TriangleMesh
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, UP_AXIS
from canon_core.geometry.snap import DirectionSamples
from canon_core.geometry.support_planes import HullPolygons, SupportPlane, find_hull_vertices, find_support_planes
from canon_core.perception.encoder import VIEW_SIZE_PIXELS
from canon_core.rendering.renderer import Renderer, RenderScene
from canon_core.rendering.views import THREE_QUARTER_ROTATION, Camera, RenderedViews, fit_orthographic_camera
from canon_core.sources import Assembly, Mesh, RotatedSource, Snapshot, Source


class LoadedAsset:
    """The geometry of one source. All state of the Blender scene belongs to the `Renderer` that imported it.

    `vertices` (V, 3) are all imported vertices, in Blender's axes, after the rotation `source_from_world` (3, 3) of a
    `RotatedSource`. `mesh` is the filtered geometry, normalized to the unit sphere as `(vertex - center) / radius`.
    `layout` is None for a mesh that is plainly a single object.
    """

    def __init__(self, renderer: Renderer, source: Source) -> None:
        self.source, self._renderer = source, renderer
        rotation: Array | None = None
        while isinstance(source, RotatedSource):
            rotation = source.rotation if rotation is None else rotation @ source.rotation
            source = source.source
        self.source_from_world = np.eye(3) if rotation is None else rotation
        # Blender reads textures at render time, so the converted files must live as long as the asset.
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="canon-import-")
        members = _serialize_source(source, Path(self._temporary_directory.name))
        imported = renderer.import_members(members)
        self.vertices: Array = imported["vertices"] if rotation is None else imported["vertices"] @ rotation.T
        if not np.isfinite(self.vertices).all():
            raise AssetError("some vertex coordinates are NaN or infinite")
        filtered = filter_geometry(self.vertices, imported["faces"], imported["meshes"])
        self.notes, self.is_rigged, self.is_point_cloud = filtered.notes, filtered.is_rigged, filtered.is_point_cloud
        self.center, self.radius, self.mesh = filtered.mesh.centroid, filtered.mesh.radius, filtered.mesh.normalized
        self.layout, self._filtered = filtered.layout, filtered
        first_source = source.members[0] if isinstance(source, Assembly) else source
        self.source_suffix = first_source.suffix.lower() if isinstance(first_source, Path) else None
        self._scene = RenderScene(members, self.mesh, filtered.source_indices)

    def with_rotation(self, rotation: Array) -> Self:
        """Return the filtered geometry after `rotation` (3, 3), as a single object. Nothing is imported again."""
        rotated = copy.copy(self)
        for name, member in vars(LoadedAsset).items():
            if isinstance(member, cached_property):
                vars(rotated).pop(name, None)
        rotated.source, rotated.layout = RotatedSource(self.source, rotation), None
        rotated.source_from_world, rotated.center = rotation @ self.source_from_world, rotation @ self.center
        rotated.vertices = self.vertices @ rotation.T
        rotated.mesh = TriangleMesh(self.mesh.vertices @ rotation.T, self.mesh.faces)
        rotated._scene = replace(self._scene, mesh=rotated.mesh)
        return rotated

    @cached_property
    def object_vertex_mask(self) -> Array:
        """A mask (V,) of the `vertices` that are neither ground nor floaters."""
        return find_object_vertices(self.vertices, self._filtered)

    @property
    def surface_samples(self) -> SurfaceSamples:
        """Area-weighted samples of `mesh`."""
        return self.mesh.surface_samples

    @cached_property
    def pivot(self) -> Array:
        """The origin (3,), or the bounding box center if the origin is more than one diagonal from the box."""
        return compute_pivot(self.vertices.min(0), self.vertices.max(0), np.zeros(3))

    @cached_property
    def hull_vertices(self) -> Array:
        """The vertices (N, 3) of the convex hull of `mesh`."""
        return find_hull_vertices(self.mesh)

    @cached_property
    def hull(self) -> HullPolygons:
        """The polygons of the convex hull, from Blender's bmesh."""
        # bmesh rounds to a grid and merges by angle. Principal axes make its result independent of the input pose.
        axes = self.mesh.principal_axes
        corners, corner_counts = self._renderer.compute_hull(self.hull_vertices @ axes.T)
        return HullPolygons(corners @ axes, corner_counts)

    @cached_property
    def support_planes(self) -> list[SupportPlane]:
        """The hull polygons on which the asset rests stably, largest first."""
        return find_support_planes(self.hull, np.zeros(3))

    @cached_property
    def candidate_frames(self) -> Array:
        """Candidates (F, 3, 3) for the asset's intrinsic axes."""
        return find_candidate_frames(self.mesh, self.hull_vertices, self.support_planes)

    @cached_property
    def upright_candidate_frames(self) -> Array:
        """Candidates (F, 3, 3) that have the world's up as one axis."""
        return find_candidate_frames(self.mesh, self.hull_vertices, self.support_planes, axis=UP_AXIS)

    @cached_property
    def direction_samples(self) -> DirectionSamples:
        """The face and edge directions that snapping uses."""
        return DirectionSamples.from_mesh(self.mesh)

    def compute_frame_descriptors(self, frames: Array) -> Array:
        """Return the geometric descriptors (F, D) of the asset in `frames` (F, 3, 3)."""
        return compute_descriptors(self.mesh, self.hull_vertices, self.support_planes, frames)

    def sample_vertex_groups(self) -> dict[str, Array]:
        """Return each vertex group's weights (P,) at `surface_samples`."""
        samples = self.surface_samples
        corners = self._filtered.source_corners[samples.face_indices]
        groups = self._renderer.get_vertex_groups(self._scene)
        return {name: (weights[corners] * samples.barycentric_weights).sum(1) for name, weights in groups.items()}

    def render_views(self, cameras: Sequence[Camera], size: int) -> RenderedViews:
        """Render `mesh` from each camera, at `size` pixels square."""
        return self._renderer.render_scene(self._scene, cameras, size)

    def render_octahedral_views(self, frame: Array, rotation_indices: Array) -> RenderedViews:
        """Render encoder inputs: three-quarter views after `OCTAHEDRAL_ROTATIONS[rotation_indices] @ frame`."""
        rotations = THREE_QUARTER_ROTATION @ OCTAHEDRAL_ROTATIONS[rotation_indices] @ frame
        return self._render_fitted_views(rotations, VIEW_SIZE_PIXELS)

    def render_thumbnails(self, rotations: Sequence[Array], size: int) -> Array:
        """Return sRGB and alpha bytes (n, size, size, 4): a three-quarter view after each rotation, supersampled."""
        views = self._render_fitted_views(THREE_QUARTER_ROTATION @ np.asarray(rotations), 2 * size)
        alpha = views.mask[..., None]
        samples: Array = np.concatenate([views.compute_shaded_images() * alpha, alpha], axis=-1)
        # Without the annotation, mypy spends minutes on numpy's overloads for the next statements.
        pixels: Array = samples.reshape(-1, size, 2, size, 2, 4).mean((2, 4))
        pixels[..., :3] /= np.maximum(pixels[..., 3:], 0.25)
        return (255 * pixels.clip(0, 1)).round().astype(np.uint8)

    def _render_fitted_views(self, camera_rotations: Array, size: int) -> RenderedViews:
        cameras = [fit_orthographic_camera(rotation, self.hull_vertices) for rotation in camera_rotations]
        return self.render_views(cameras, size)


def _serialize_source(source: Path | Mesh | Snapshot | Assembly, directory: Path) -> list[dict[str, Any]]:
    """Convert `source` to the members of a Blender server import request. Converted files go to `directory`."""
    if isinstance(source, Assembly):
        groups = (_serialize_source(member, Path(tempfile.mkdtemp(dir=directory))) for member in source.members)
        return [member for group in groups for member in group]
    if isinstance(source, Snapshot):
        anchors = [(name, matrix.tolist()) for name, matrix in source.anchors.items()]
        return [{"path": source.path.absolute(), "objects": source.objects, "frame": source.frame, "anchors": anchors}]
    if isinstance(source, Mesh):
        return [_serialize_mesh(source)]
    prepared = formats.prepare_import(source, directory)
    if isinstance(prepared, Mesh):
        return [_serialize_mesh(prepared)]
    return [{"path": prepared.absolute(), "name": source.stem}]


def _serialize_mesh(mesh: Mesh) -> dict[str, Any]:
    vertices = np.asarray(mesh.vertices, float)
    faces = np.empty((0, 3), int) if mesh.faces is None or not len(mesh.faces) else np.asarray(mesh.faces)
    if vertices.shape[1:] != (3,) or not len(vertices):
        raise AssetError(f"vertices must have the shape (V, 3), not {vertices.shape}")
    if faces.shape[1:] != (3,) or faces.dtype.kind not in "iu":
        raise AssetError(f"faces must be integers of the shape (F, 3), not {faces.dtype} of {faces.shape}")
    if len(faces) and not 0 <= faces.min() <= faces.max() < len(vertices):
        raise AssetError(f"face indices must be from 0 to {len(vertices) - 1}, not {faces.min()} to {faces.max()}")
    colors = None if mesh.colours is None else np.asarray(mesh.colours, np.float32)
    if colors is not None:
        if colors.shape != vertices.shape or not 0 <= colors.min() <= colors.max() <= 1:
            raise AssetError(f"colours must have the shape of the vertices, {vertices.shape}, and values from 0 to 1")
        colors = np.pad(colors**GAMMA, ((0, 0), (0, 1)), constant_values=1)
    return {"vertices": vertices, "faces": faces.astype(np.int32), "colors": colors}

"""The engine owns the Blender process and the networks, and dispatches each asset to a method."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.assets.reference import Reference
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.geometry.rotations import SAME_POSE_RADIANS, UP_AXIS
from canon_core.methods.constraints import get_map_coordinates_pose
from canon_core.methods.multiview.head import PoseHead, load_head
from canon_core.methods.multiview.reference_features import create_reference, get_reference_features
from canon_core.methods.multiview.solver import solve_axis_alignment, solve_multiview
from canon_core.methods.scene.print_bed import is_on_print_bed, keep_on_print_bed
from canon_core.methods.scene.solver import solve_with_layout
from canon_core.options import Options, Setup
from canon_core.perception.encoder import ViewEncoder
from canon_core.perception.patch_features import PatchExtractor, create_patch_extractor
from canon_core.pose import Pose
from canon_core.reference_library import ReferenceLibrary
from canon_core.rendering.blender_client import BlenderClient
from canon_core.rendering.renderer import Renderer
from canon_core.sources import Source

if TYPE_CHECKING:
    from canon_core.methods.one_shot.segmentation import DetectedParts

# The matrices are small: a BLAS thread pool costs more than it saves, and competes with Blender for cores.
_limit_blas_threads = ThreadpoolController().wrap(limits=1, user_api="blas")


class Engine:
    """Load and solve assets. Use it in a `with` block, from one thread at a time.

    Blender and the networks start on first use. The one-shot method is imported only when it is requested.
    """

    def __init__(self, setup: Setup | None = None) -> None:
        self.setup = setup or Setup()
        self.blender_client = BlenderClient(self.setup)
        self.renderer = Renderer(self.blender_client)
        self.encoder = ViewEncoder(self.setup.threads)
        self.library = ReferenceLibrary(self.open, self.encoder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the Blender process."""
        self.blender_client.close()

    @cached_property
    def patch_extractor(self) -> PatchExtractor:
        """The feature extractor for parts and matching. It imports torch, if that is installed."""
        return create_patch_extractor(self.setup, self.encoder)

    def warm_up(self, with_dino: bool = False) -> None:
        """Load the networks while Blender starts. `with_dino` also loads that of `patch_extractor`."""
        self.blender_client.start_process()
        self.encoder.session  # noqa: B018 - a cached property
        if with_dino:
            self.patch_extractor.model  # noqa: B018

    @_limit_blas_threads
    def open(self, source: Source) -> LoadedAsset:
        """Import `source` and filter its geometry."""
        return LoadedAsset(self.renderer, source)

    @_limit_blas_threads
    def reference(self, source: Source, name: str) -> Reference:
        """Import `source` as a reference, whose input pose is the target pose for other assets."""
        return create_reference(name, self.open(source))

    @_limit_blas_threads
    def solve(
        self,
        asset: LoadedAsset,
        options: Options | None = None,
        reference: Reference | None = None,
        *,
        turn_maps: bool = False,
    ) -> Pose:
        """Return the pose of `asset`. An asset in map coordinates keeps its input pose unless `turn_maps` is set."""
        if not turn_maps and (fixed_pose := get_map_coordinates_pose(asset)):
            return fixed_pose
        options = options or Options()
        head = load_head(options.head)
        if options.constraint == "square-only":
            return solve_axis_alignment(asset, options, head)
        if reference is None and options.library:
            reference = self.library.find_nearest_reference(asset)
        if not (options.method == "paper" or options.parts or options.detector):
            return self._solve_default(asset, options, head, reference)

        from canon_core.methods.one_shot.segmentation import get_reference_parts
        from canon_core.methods.one_shot.solver import score_part_alignment, solve_one_shot

        if reference is None:
            raise AssetError("a method that aligns parts needs a reference, and there is none for this asset")
        reference_parts = get_reference_parts(self.patch_extractor, reference, options)
        if options.method == "paper":
            pose = solve_one_shot(asset, options, reference_parts)
        else:
            part_scorer = partial(score_part_alignment, asset, options, reference_parts)
            pose = solve_multiview(asset, options, self.encoder, head, reference, part_scorer)
        return replace(pose, detector=reference_parts.detector.name, reference=reference.name)

    def _solve_default(self, asset: LoadedAsset, options: Options, head: PoseHead, reference: Reference | None) -> Pose:
        solve_object = partial(solve_multiview, encoder=self.encoder, head=head, reference=reference)
        if reference is None and options.trust_pose and is_on_print_bed(asset):
            return keep_on_print_bed(solve_object(asset, options))
        if asset.layout is None:
            return solve_object(asset, options)
        target_up = self._find_reference_up(reference, head) if reference else UP_AXIS
        return solve_with_layout(asset, options, solve_object, target_up)

    def _find_reference_up(self, reference: Reference, head: PoseHead) -> Array:
        """Return the direction (3,) that is up for `reference` as it stands: exactly +Z if it is about upright."""
        layout = reference.asset.layout
        if layout and layout.class_name != "object":
            up = layout.refine_up(layout.best_index)
        else:
            up = get_reference_features(reference, head, self.encoder).frame[2]
        return UP_AXIS if up[2] > np.cos(SAME_POSE_RADIANS) else up

    def detect_parts(self, asset: LoadedAsset, options: Options, reference: Reference | None) -> "DetectedParts":
        """Segment `asset` into parts for display. Without `reference`, the asset is its own reference."""
        from canon_core.methods.one_shot.segmentation import detect_asset_parts

        reference = reference or create_reference("(the asset itself)", asset)
        return detect_asset_parts(self.patch_extractor, asset, options, reference)

"""Multi-start ICP of a part or a scan to a whole object. The target is given in its intrinsic frame."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array
from canon_core.correspondence.icp import (
    VISIBLE_POINT_COUNT,
    IcpTransforms,
    OrientedPointCloud,
    PointPairs,
    find_point_pairs,
    run_gauss_newton_step,
)
from canon_core.geometry.closest_point import ClosestPointQuery
from canon_core.geometry.directions import suppress_duplicates
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, compute_rotation_angle, normalize_vectors

SAME_FIT_RADIANS = np.radians(9)
# For each stage: the transform count, the point count, and the kernel width of each step as a fraction of the radius.
ICP_STAGES = ((2000, 40, (0.3, 0.25, 0.2)), (220, 80, (0.2, 0.16, 0.13, 0.1)), (60, 192, (0.1, 0.08, 0.07, 0.06, 0.06)))
ANISOTROPY_PROJECTION = np.eye(3) - 1 / 3  # removes the mean from three log scales
UNCONSTRAINED_BLOCK, FIXED_BLOCK = np.zeros((3, 3)), 1e3 * np.eye(3)
ANISOTROPIC_REGULARIZATION, SIMILARITY_REGULARIZATION, RIGID_REGULARIZATION = (
    block_diag(UNCONSTRAINED_BLOCK, scales)
    for scales in (0.004 * ANISOTROPY_PROJECTION, FIXED_BLOCK @ ANISOTROPY_PROJECTION, FIXED_BLOCK)
)
FIXED_ROTATION_REGULARIZATION = block_diag(FIXED_BLOCK, 0.004 * ANISOTROPY_PROJECTION)
NORMAL_ALIGNMENT_WEIGHT = 0.4
INLIER_TOLERANCE_RANGE = (0.003, 0.02)  # of the radius, for a clean scan and for a noisy one


def generate_initial_rotations(frames: Array) -> Array:
    """Return the octahedral rotations of `frames` (F, 3, 3), then 120 that cover all rotations to within 35°."""
    offsets = Rotation.from_rotvec([[0.3, 0.1, 0.2], [0.7, 0.7, 0.1]]).as_matrix()
    covering = (Rotation.create_group("I").as_matrix() @ offsets[:, None]).reshape(-1, 3, 3)
    return np.concatenate([(OCTAHEDRAL_ROTATIONS @ frames[:, None]).reshape(-1, 3, 3), covering @ frames[0]])


def initialize_full_overlap(
    source: OrientedPointCloud, target: OrientedPointCloud, rotations: Array, scan_axis: Array | None
) -> IcpTransforms:
    """Match the source's centroid and size to the target's, or to its visible part from each end of `scan_axis`."""
    if scan_axis is None:
        view_directions = np.zeros((len(rotations), 3))
        visible_indices = np.tile(np.arange(VISIBLE_POINT_COUNT) % len(target.points), (len(rotations), 1))
    else:
        view_directions = np.array([scan_axis, -scan_axis]).repeat(len(rotations), axis=0)
        rotations = np.concatenate([rotations, rotations])
        visible_indices = target.get_visible_indices(np.einsum("hij,hj->hi", rotations, view_directions))
    points = target.points[visible_indices]
    scales = np.sqrt(points.var(1).sum(1) / source.points.var(0).sum())[:, None].repeat(3, axis=1)
    translations = points.mean(1) - scales * (rotations @ source.points.mean(0))
    return IcpTransforms(rotations, scales, translations, visible_indices, view_directions)


def initialize_partial_overlap(
    source: OrientedPointCloud, target: OrientedPointCloud, rotations: Array
) -> IcpTransforms:
    """Place the unscaled source at the center of the target's bounding box, and against each of its six sides."""
    rotated = source.points[:VISIBLE_POINT_COUNT] @ rotations.swapaxes(1, 2)
    low, high = target.points.min(0) - rotated.min(1), target.points.max(0) - rotated.max(1)
    anchors = np.concatenate([np.zeros((1, 3)), np.eye(3), -np.eye(3)])[:, None]
    translations = ((low + high + anchors * (high - low)) / 2).reshape(-1, 3)
    no_indices = np.empty((len(translations), 0), int)
    rotations = np.tile(rotations, (len(anchors), 1, 1))
    return IcpTransforms(rotations, np.ones_like(translations), translations, no_indices, np.zeros_like(translations))


def run_coarse_icp(
    source: OrientedPointCloud, target: OrientedPointCloud, transforms: IcpTransforms, regularization: Array
) -> IcpTransforms:
    """Run `ICP_STAGES`, pruning the worst transforms before each. Return the distinct results, best first."""
    for transform_count, point_count, widths in ICP_STAGES:
        transforms = transforms[:transform_count]
        for width in widths:
            pairs = find_point_pairs(source, target, transforms, point_count)
            transforms = run_gauss_newton_step(
                transforms, pairs, width, regularization, normal_weight=NORMAL_ALIGNMENT_WEIGHT
            )
        if transforms.view_directions.any():  # the visible part of the target changes with the rotation
            directions = np.einsum("hij,hj->hi", transforms.rotations, transforms.view_directions)
            transforms = replace(transforms, visible_indices=target.get_visible_indices(directions))
        pairs = find_point_pairs(source, target, transforms, 2 * point_count)
        scores = (pairs.compute_inlier_scores(widths[-1], 0.03) * (1 + pairs.cosines**4)).mean(1)
        scores = scores - 0.3 * compute_scale_anisotropy(transforms)
        transforms = transforms[np.argsort(-scores, kind="stable")]
        if point_count > ICP_STAGES[0][1]:  # after the first stage, transforms are close to their optima
            angles = compute_rotation_angle(transforms.rotations[:, None], transforms.rotations)
            transforms = transforms[suppress_duplicates(angles < SAME_FIT_RADIANS)]
    return transforms


def refine_on_mesh(
    source: OrientedPointCloud,
    target: ClosestPointQuery,
    transforms: IcpTransforms,
    regularization: Array,
    point_count: int,
    noise: float,
) -> tuple[IcpTransforms, Array]:
    """Refine `transforms` against the target's faces. Also return each one's mean inlier score (H,), from 0 to 1."""
    transforms = replace(transforms, scales=np.exp(np.log(transforms.scales).mean(1, keepdims=True)).repeat(3, axis=1))
    tolerance = np.clip(3 * noise * transforms.scales.mean(), *INLIER_TOLERANCE_RANGE)

    def pair_with_surface(current: IcpTransforms) -> PointPairs:
        transposed = current.rotations.swapaxes(1, 2)
        rotated, normals = source.points[:point_count] @ transposed, source.normals[:point_count] @ transposed
        points = rotated * current.scales[:, None] + current.translations[:, None]
        closest = target(points.reshape(-1, 3))
        target_normals = normalize_vectors(target.mesh.area_vectors[closest.face_indices]).reshape(points.shape)
        return PointPairs(rotated, normals, points - closest.points.reshape(points.shape), target_normals, point_count)

    pairs = pair_with_surface(transforms)
    for width in np.geomspace(0.08, 2 * tolerance, 8):
        transforms = run_gauss_newton_step(transforms, pairs, width, regularization, point_to_point_weight=0.02)
        pairs = pair_with_surface(transforms)
    return transforms, pairs.compute_inlier_scores(2 * tolerance, target.mesh.sample_spacing / 2).mean(1)


def compute_fit_terms(source: OrientedPointCloud, target: OrientedPointCloud, transforms: IcpTransforms) -> Array:
    """Return the forward and reverse inlier scores, normal agreement, axis alignment and anisotropy, as (H, 5)."""
    pairs = find_point_pairs(source, target, transforms, VISIBLE_POINT_COUNT, exact=True)
    forward, reverse = np.split(pairs.compute_inlier_scores(0.08, 0.03), [pairs.forward_count], axis=1)
    axis_cosines = np.abs(pairs.rotated_normals[:, : pairs.forward_count]).max(2)
    means = [scores.mean(1) for scores in (forward, reverse, pairs.cosines**32, axis_cosines**128)]
    return np.column_stack([*means, compute_scale_anisotropy(transforms)])


def compute_scale_anisotropy(transforms: IcpTransforms) -> Array:
    """Return the standard deviation (H,) of each transform's log scales."""
    return np.log(transforms.scales).std(1)

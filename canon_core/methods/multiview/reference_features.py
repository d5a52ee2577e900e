"""Compute and cache what the default method needs from a reference."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import log_softmax, logsumexp

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.assets.reference import Reference
from canon_core.common.types import Array
from canon_core.geometry.descriptors import get_descriptor_permutations
from canon_core.geometry.rotations import OCTAHEDRAL_PRODUCT_TABLE, compute_rotation_angle
from canon_core.geometry.symmetry import HEADING_INDICES, classify_symmetry, is_invariant_under
from canon_core.methods.multiview.candidates import FrameCandidates, estimate_intrinsic_axes
from canon_core.methods.multiview.head import PoseHead, load_head
from canon_core.methods.multiview.posterior import PosePosterior
from canon_core.methods.multiview.scoring import ReferenceFeatures
from canon_core.methods.multiview.view_scheduler import compute_posterior
from canon_core.methods.multiview.view_scores import FULL_VIEW_COUNT, ViewFeatures
from canon_core.methods.selection import MIN_DISTINCT_LOGIT_GAP
from canon_core.perception.encoder import ViewEncoder

EXCLUDED_LOG_PROBABILITY = -12.0

_cache: WeakKeyDictionary[Reference, dict[PoseHead, tuple[ReferenceFeatures, ViewFeatures]]] = WeakKeyDictionary()


def create_reference(name: str, asset: LoadedAsset) -> Reference:
    """Create a reference from `asset`, estimating its intrinsic axes with the built-in head."""
    return Reference(name, asset, estimate_intrinsic_axes(asset, load_head(None))[0])


def get_reference_features(
    reference: Reference, head: PoseHead, encoder: ViewEncoder, *, with_views: bool = False
) -> ReferenceFeatures:
    """Return the cached features of `reference` in the frame that `head` predicts as canonical.

    That frame does not depend on the reference's input pose, except to choose among symmetric frames, so rotating the
    reference rotates the results. `with_views` renders the rest of the 24 views.
    """
    entries = _cache.setdefault(reference, {})
    features, views = entries.get(head) or _compute_features(reference, head, encoder)
    if with_views and features.view_embeddings is None:
        views = views.with_view_count(FULL_VIEW_COUNT, reference.asset, encoder)
        features = replace(features, view_embeddings=views.reorder_embeddings(features.frame))
    entries[head] = features, views
    return features


def _compute_features(
    reference: Reference, head: PoseHead, encoder: ViewEncoder
) -> tuple[ReferenceFeatures, ViewFeatures]:
    candidates = FrameCandidates.from_frames(reference.asset, reference.axes[None], head)
    posterior = compute_posterior(reference.asset, candidates, head, encoder)
    # Of the equivalent best rotations, the one nearest to the input pose receives their total probability.
    equivalent = np.flatnonzero(_find_equivalent_rotations(reference.asset, posterior))
    index = equivalent[compute_rotation_angle(posterior.rotations[equivalent], np.eye(3)).argmin()]
    log_probabilities = log_softmax(posterior.logits[0])
    pooled_log_probability = logsumexp(log_probabilities[equivalent])
    log_probabilities[equivalent] = EXCLUDED_LOG_PROBABILITY
    log_probabilities[index] = pooled_log_probability
    features = ReferenceFeatures(
        posterior.rotations[index],
        candidates.descriptors[0, get_descriptor_permutations()[index]],
        log_probabilities[OCTAHEDRAL_PRODUCT_TABLE[:, index]],
    )
    return features, posterior.view_features


def _find_equivalent_rotations(asset: LoadedAsset, posterior: PosePosterior) -> Array:
    """Return a mask (24,) of the hypotheses that look the same as the one with the highest logit."""
    logits, rotations = posterior.logits[0], posterior.rotations
    best_index = logits.argmax()
    best = rotations[best_index]
    mask = logits > logits[best_index] - MIN_DISTINCT_LOGIT_GAP
    has_same_up = np.isin(np.arange(24), OCTAHEDRAL_PRODUCT_TABLE[HEADING_INDICES, best_index])
    is_round = (mask & has_same_up).sum() > 1 and classify_symmetry(asset.mesh, best) == "cinf"
    mask[mask] = is_invariant_under(asset.mesh, best.T @ rotations[mask]) | (is_round & has_same_up[mask])
    angles = compute_rotation_angle(rotations[:, None], best @ posterior.view_features.view_symmetries)
    return mask | (angles < 1).any(1)

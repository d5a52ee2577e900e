"""Score each hypothesis from geometry, from views, and from similarity to a reference."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp

from canon_core.common.types import Array
from canon_core.geometry.descriptors import compute_descriptor_similarity
from canon_core.geometry.rotations import OCTAHEDRAL_PRODUCT_TABLE, normalize_vectors
from canon_core.methods.multiview.candidates import FrameCandidates
from canon_core.methods.multiview.view_scores import ViewFeatures
from canon_core.perception.encoder import VIEW_EMBEDDING_SHAPE


@dataclass(frozen=True, eq=False)
class ReferenceFeatures:
    """A reference's `descriptor` (D,) in its `frame` (3, 3).

    For each octahedral rotation of that frame, `canonical_log_probabilities` (24,) is the head's prediction that it is
    the canonical pose, and `view_embeddings` (24, ...) is its view. Few assets need the views, so they are optional.
    """

    frame: Array
    descriptor: Array
    canonical_log_probabilities: Array
    view_embeddings: Array | None = None


def score_hypotheses(
    candidates: FrameCandidates, view_features: ViewFeatures, reference: ReferenceFeatures | None = None
) -> Array:
    """Return the logit (F, 24) that each hypothesis is the canonical pose or, with `reference`, its pose."""
    if reference is None:
        return compute_absolute_terms(candidates, view_features) @ view_features.head.absolute_weights
    return compute_relative_terms(candidates, view_features, reference) @ view_features.head.relative_weights


def compute_absolute_terms(candidates: FrameCandidates, view_features: ViewFeatures) -> Array:
    """Return the score terms (F, 24, ABSOLUTE_TERM_COUNT) without a reference.

    Geometry and views each give a term for the rotation within its frame and one for the frame. The last term is the
    frame's axis alignment score.
    """
    view_logits = view_features.weight * view_features.compute_mean_logits(candidates.frames)
    terms = []
    for logits in (candidates.geometry_logits, view_logits):
        terms += [log_softmax(logits, axis=1), logsumexp(logits, axis=1)[:, None]]
    return np.stack(np.broadcast_arrays(*terms, candidates.axis_alignment_scores[:, None]), axis=2)


def compute_relative_terms(
    candidates: FrameCandidates, view_features: ViewFeatures, reference: ReferenceFeatures
) -> Array:
    """Return the terms (F, 24, RELATIVE_TERM_COUNT) that a hypothesis matches the reference in `reference.frame`.

    The first term marginalizes the head's canonical pose over both objects. Descriptor and view similarities follow.
    View similarities are zero until the initial views have proved insufficient.
    """
    absolute_logits = score_hypotheses(candidates, view_features)[:, OCTAHEDRAL_PRODUCT_TABLE]
    joint_logits = logsumexp(reference.canonical_log_probabilities[:, None] + absolute_logits, axis=1)
    shape_terms = [compute_descriptor_similarity(row, reference.descriptor) for row in candidates.descriptors]
    view_terms = np.zeros((*joint_logits.shape, *VIEW_EMBEDDING_SHAPE[:2]))
    if view_features.is_extended:
        assert reference.view_embeddings is not None
        similarity = compute_view_similarity(view_features, candidates.frames, reference.view_embeddings)
        view_terms = view_features.weight * similarity
    return np.concatenate([joint_logits[..., None], shape_terms, view_terms.reshape(*joint_logits.shape, -1)], axis=2)


def compute_view_similarity(view_features: ViewFeatures, frames: Array, reference_embeddings: Array) -> Array:
    """Return each hypothesis's mean cosine (F, 24, layers, 4) between its views and the 24 `reference_embeddings`."""
    # The mean over an object's views encodes its identity rather than its pose, so it is subtracted.
    source, target = (
        normalize_vectors(views - views.mean(0)) for views in (view_features.view_embeddings, reference_embeddings)
    )
    cosines = np.einsum("nlpd,tlpd->ntlp", source, target)
    return cosines[np.arange(len(source))[:, None, None], view_features.get_view_rotation_indices(frames)].mean(0)

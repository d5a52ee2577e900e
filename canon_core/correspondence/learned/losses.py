"""The geodesic consistency loss, of which the push-pull loss is a special case."""

import torch


def compute_push_pull_loss(
    embeddings: torch.Tensor, landmark_labels: torch.Tensor, margins: torch.Tensor
) -> torch.Tensor:
    """Return the pull and push losses (2,) of `embeddings` (L, C) with class labels `landmark_labels` (L,).

    A positive pair costs its squared distance. A negative pair of classes i and j costs max(0, margins[i, j] -
    distance)², and as many hardest negatives count as there are positives. `margins` (S, S) are the mean geodesic
    distances between classes, or all 1 for push-pull.
    """
    rows, columns = torch.triu_indices(len(landmark_labels), len(landmark_labels), 1, device=landmark_labels.device)
    distances = torch.cdist(embeddings, embeddings, compute_mode="donot_use_mm_for_euclid_dist")[rows, columns]
    is_positive = landmark_labels[rows] == landmark_labels[columns]
    pull_losses = distances[is_positive] ** 2
    push_losses = (margins[landmark_labels[rows], landmark_labels[columns]] - distances)[~is_positive].clamp(min=0) ** 2
    hardest = push_losses.topk(min(len(pull_losses), len(push_losses))).values
    return torch.stack([pull_losses.sum() / max(len(pull_losses), 1), hardest.sum() / max(len(hardest), 1)])

"""Predict an asset's category from the views that were rendered for its pose."""

from canon_core.common.types import Array
from canon_core.perception.encoder import UNKNOWN_CATEGORY, ViewEncoder

MIN_CATEGORY_PROBABILITY = 0.76  # 90% precision on held-out training families, as `fit-categories` reports


def predict_category(view_embeddings: Array, encoder: ViewEncoder) -> tuple[str | None, float]:
    """Return the likeliest category, or None if it is uncertain, and its probability."""
    probabilities = encoder.predict_category_probabilities(view_embeddings)
    name, probability = encoder.category_names[probabilities.argmax()], float(probabilities.max())
    if name == UNKNOWN_CATEGORY:
        return None, 0.0
    return name if probability >= MIN_CATEGORY_PROBABILITY else None, probability

"""Color space constants."""

GAMMA = 2.2  # approximates the sRGB transfer function: linear = srgb ** GAMMA

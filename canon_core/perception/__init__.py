"""Image models that run on rendered views: the view encoder, DINOv2 and the part detectors."""

"""Loading, prompting and decoding with the real architectures. The weights are random, so accuracy is not tested."""

import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from canon_core.errors import UsageError
from canon_core.perception.text_detector import (
    MAX_INSTANCE_COUNT,
    GroundingDetector,
    build_caption,
    compute_label_scores,
)

PARTS = ("seat", "backrest", "tail fin")
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)
SILHOUETTES = np.stack([np.pad(np.ones((80, 80), bool), 8)] * 2)


def run_transformers_reference(model_directory, threshold):
    """Return the outputs and detections that transformers' documented usage gives for the second image."""
    processor = AutoProcessor.from_pretrained(model_directory)
    inputs = processor(images=Image.fromarray(PIXELS[1]), text=[list(PARTS)], return_tensors="pt")
    with torch.inference_mode():
        outputs = AutoModelForZeroShotObjectDetection.from_pretrained(model_directory)(**inputs)
    detections = processor.post_process_grounded_object_detection(outputs, threshold=threshold, target_sizes=[(96, 96)])
    return outputs, detections[0]


def detect_in_second_view(model_directory):
    detections = [
        detection
        for detection in GroundingDetector(model_directory, PARTS).detect_in_images(PIXELS / 255, SILHOUETTES)
        if detection.view_index == 1
    ]
    assert detections
    assert np.bincount([detection.part_index for detection in detections]).max() <= MAX_INSTANCE_COUNT
    assert not any((detection.mask & ~SILHOUETTES[1]).any() for detection in detections)
    return detections


@pytest.mark.parametrize("model_type", ["grounding-dino", "mm-grounding-dino"])
def test_caption_model_matches_transformers_boxes_and_token_scores(small_detector, model_type):
    outputs, expected = run_transformers_reference(small_detector(model_type), threshold=-1)
    spans = [[1], [3, 4], [6, 7]]  # [CLS] seat . back ##rest . tail fin . [SEP]
    for detection in detect_in_second_view(small_detector(model_type)):
        same_box = np.abs(expected["boxes"].numpy() - detection.box).max(axis=1) < 1e-3
        scores = outputs.logits[0, same_box][:, spans[detection.part_index]].sigmoid().mean(dim=1).numpy()
        assert np.abs(scores - detection.score).min() < 1e-5


def test_owlv2_matches_transformers_boxes_and_labels(small_detector):
    _, expected = run_transformers_reference(small_detector("owlv2"), threshold=0.1)
    for detection in detect_in_second_view(small_detector("owlv2")):
        index = np.abs(expected["boxes"].numpy() - detection.box).max(axis=1).argmin()
        assert_allclose(expected["boxes"][index], detection.box, atol=1e-3)
        assert (expected["labels"][index], expected["scores"][index]) == (
            detection.part_index,
            pytest.approx(detection.score),
        )


def test_owlv2_accepts_names_above_its_token_limit(small_detector):
    detector = GroundingDetector(small_detector("owlv2"), ["a very long name for a very small part", "leg"])
    assert detector.detect_in_images(PIXELS / 255, SILHOUETTES)


def test_label_scores_average_each_token_span(small_detector):
    tokenizer = AutoProcessor.from_pretrained(small_detector("grounding-dino")).tokenizer
    text, spans = build_caption(["backrest", "armrest", "back"], tokenizer, 256)
    assert text == "backrest. armrest. back."
    token_scores = np.array([[1, 0.8, 0.6, 1, 0.2, 0.6, 1, 0.1, 1, 1, 0, 0]])
    assert_allclose(compute_label_scores(token_scores, spans), [[0.7, 0.4, 0.1]])


def test_caption_above_token_limit_is_rejected(small_detector):
    with pytest.raises(UsageError, match="tokens"):
        GroundingDetector(small_detector("grounding-dino"), ["tail fin leg"] * 10)


@pytest.mark.parametrize("corruption", ["emptied", "truncated", "pickled"])
def test_corrupt_or_pickled_model_is_rejected(small_detector, tmp_path, corruption):
    if corruption != "emptied":
        shutil.copytree(small_detector("owlv2"), tmp_path, dirs_exist_ok=True)
    weights = tmp_path / "model.safetensors"
    if corruption == "truncated":
        weights.write_bytes(weights.read_bytes()[:100])
    if corruption == "pickled":
        torch.save(load_file(weights), tmp_path / "pytorch_model.bin")
        weights.unlink()
    with pytest.raises(UsageError, match="cannot load"):
        GroundingDetector(str(tmp_path), PARTS)

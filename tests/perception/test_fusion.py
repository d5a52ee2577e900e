import numpy as np
from numpy.testing import assert_allclose

from canon_core.perception.detection import Detection, compute_bounding_box, mask_from_box
from canon_core.perception.fusion import fuse_detections

SILHOUETTE = np.pad(np.ones((6, 6), bool), 2)  # the object covers pixels 2 to 7 of 10


def make_detection(view, part, *box):
    return Detection(view, part, np.array(box, float), mask_from_box(np.array(box), SILHOUETTE), 1.0)


def fuse_corner_points(detections, visible):
    """Fuse at the object's top left, top right, bottom left and bottom right corners, in three views."""
    pixels = np.tile([[2.5, 2.5], [7.5, 2.5], [2.5, 7.5], [7.5, 7.5]], (3, 1, 1))
    return fuse_detections(detections, 2, np.stack([SILHOUETTE] * 3), pixels, np.array(visible, bool))


def test_fusion_matches_hand_computed_equation_1():
    detections = [
        make_detection(0, 0, 2, 2, 8, 5),  # the top half
        make_detection(0, 0, 2, 2, 4, 4),  # a second box of that part on the top left point, which still counts once
        make_detection(1, 0, 2, 2, 5, 8),  # the left half
        make_detection(2, 0, 0, 2, 8, 5),  # extends past the object's box, so INB is 0
        make_detection(2, 1, 2, 5, 8, 8),  # the bottom half
    ]
    visible = [[1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 1, 0]]
    expected = [
        [2 / 3, 0],  # visible in 3 views, and in part 0 in views 0 and 1
        [1 / 2, 0],  # visible in 2 views, and in part 0 in view 0
        [0, 1 / 2],  # hidden in view 1, whose mask covers its pixel; in part 1 in view 2
        [0, 0],  # visible in no view
    ]
    assert_allclose(fuse_corner_points(detections, visible), expected)


def test_whole_object_detection_is_ignored():
    assert not fuse_corner_points([make_detection(0, 0, 2, 2, 8, 8)], np.ones((3, 4))).any()


def test_fusion_without_detections_is_zero():
    assert_allclose(fuse_corner_points([], np.ones((3, 4))), np.zeros((4, 2)))


def test_mask_from_box_is_clipped_to_silhouette():
    assert_allclose(compute_bounding_box(mask_from_box(np.array([0, 3, 5, 20]), SILHOUETTE)), [2, 3, 5, 8])

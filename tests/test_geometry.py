import numpy as np
from pycocotools import mask as coco

from ctxdask.geometry import box_iou, box_shares, iou_of, pairwise_iou


def test_box_overlaps_agree_with_pycocotools():
    rng = np.random.default_rng(0)
    xywh = rng.integers(0, 80, (60, 4)) / 4
    xyxy, crowd = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]), rng.random(60) < 0.3
    assert (xywh[:, 2:] == 0).any()
    np.testing.assert_array_equal(pairwise_iou(xyxy[:20], xyxy, crowd), coco.iou(xywh[:20], xywh, crowd))
    expected = coco.iou(xywh, xywh, np.zeros(60, bool))
    np.testing.assert_array_equal(pairwise_iou(xyxy, xyxy), expected)
    for one, other in np.ndindex(60, 60):
        assert box_iou(xyxy, one, xyxy, other) == expected[one, other]
        assert abs(iou_of(*box_shares(xyxy, one, other)) - expected[one, other]) < 1e-12
    assert pairwise_iou(xyxy, xyxy[:0]).shape == (60, 0)

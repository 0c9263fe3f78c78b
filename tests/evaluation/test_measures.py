from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ctxdask import masks
from ctxdask.evaluation.breakdown import examine, object_sizes
from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import MEASURES, bootstrap, measure, resample
from ctxdask.evaluation.results import by_kind
from ctxdask.evaluation.tally import Changes
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.splits import assign_folds, stable_hash
from ctxdask.tables import Ragged, concat

SIZE = 24


def noisy_scenes(seed, with_masks=False, crowd=0.0, difficult=0.0, most=8, images=6):
    """Detections are shaken copies of the truth. Whole pixels and rounded scores make ties common."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 5, images)
    counts[0] = 3
    corner = rng.integers(2, 8, (counts.sum(), 2))
    boxes = np.hstack([corner, corner + rng.integers(6, 12, corner.shape)])
    labels = rng.integers(0, 3, len(boxes))
    source = np.repeat(np.arange(len(boxes)), rng.integers(1, most, len(boxes)))
    found = boxes[source] + rng.integers(-1, 2, (len(source), 4))

    def blobs(xyxy):
        if not with_masks:
            return None
        return masks.stack(masks.encode(rng.random((d - b, c - a)) < 0.9, a, b) for a, b, c, d in xyxy)

    flags = rng.random((2, len(boxes))) * (np.arange(len(boxes)) > 0) > [[1 - crowd], [1 - difficult]]
    truth = Ragged.from_counts(
        Annotations.of(labels, boxes, masks=blobs(boxes), crowd=flags[0], difficult=flags[1]), counts
    )
    guesses = np.where(rng.random(len(source)) < 0.8, labels[source], rng.integers(0, 4, len(source)))
    detections = Detections.of(
        found, Candidates.of(guesses, rng.random(len(source)).round(1)), masks=blobs(found)
    )
    ids = rng.permutation(200)[:images] + 1
    return Scenes.of(
        "abcd",
        Images.of([f"image{index}" for index in range(images)], SIZE, SIZE, id=ids, numeric_id=True),
        truth,
        Ragged.from_owners(detections, truth.owner[source], images),
    )


def pycocotools_precision(scenes, kind):
    def as_coco(objects, labels, **columns):
        rows = []
        for row, (x0, y0, x1, y1) in enumerate(objects.rows.xyxy):
            pixels = masks.decode(objects.rows.masks.at(row), SIZE, SIZE)
            rows.append(
                {
                    "id": row + 1,
                    "image_id": int(scenes.images.id[objects.owner[row]]),
                    "category_id": int(labels[row]),
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "segmentation": coco_mask.encode(np.asfortranarray(pixels, np.uint8)),
                    "area": 1,
                }
                | {name: column[row].item() for name, column in columns.items()}
            )
        coco = COCO()
        coco.dataset = {
            "images": [{"id": int(id), "width": SIZE, "height": SIZE} for id in scenes.images.id],
            "categories": [{"id": index} for index in range(len(scenes.classes))],
            "annotations": rows,
        }
        coco.createIndex()
        return coco

    truth, found = scenes.annotations, scenes.candidates.rows
    evaluator = COCOeval(
        as_coco(truth, truth.rows.label, iscrowd=truth.rows.crowd),
        as_coco(scenes.detections, found.label, score=found.score),
        kind,
    )
    evaluator.params.areaRng, evaluator.params.maxDets = [[0, 1e10]], [100]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]
    return np.where(precision < 0, np.nan, precision)


@given(st.integers(0, 10_000), st.sampled_from([("bbox", 8), ("segm", 8), ("bbox", 120)]))
def test_ap_equals_pycocotools(seed, case):
    kind, most = case
    scenes = noisy_scenes(seed, kind == "segm", crowd=0.2, most=most, images=6 if most < 100 else 2)
    expected, ours = pycocotools_precision(scenes, kind), measure(match(scenes))
    np.testing.assert_allclose(ours.curves, expected[0].T)
    assert ours.overall.ap == pytest.approx(np.nanmean(expected[0]))
    assert ours.overall.coco_ap == pytest.approx(np.nanmean(expected))


def literal_voc_ap(scenes, label):
    truth, found = scenes.annotations, scenes.candidates.rows
    ids = scenes.images.id.astype(int)[scenes.detections.owner]
    taken, outcomes = set(), []
    for row in sorted(np.flatnonzero(found.label == label), key=lambda row: (-found.score[row], ids[row])):
        box = scenes.detections.rows.xyxy[row]
        others = np.flatnonzero((truth.owner == scenes.detections.owner[row]) & (truth.rows.label == label))
        boxes = truth.rows.xyxy[others]
        shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(axis=1)
        iou = shared / ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod() - shared)
        if not len(others) or iou.max() < 0.5:
            outcomes.append(0)
        elif not truth.rows.difficult[closest := others[iou.argmax()]]:
            outcomes.append(closest not in taken)
            taken.add(closest)
    precision = np.cumsum(outcomes) / np.arange(1, len(outcomes) + 1)
    total = sum(precision[place:].max() for place, hit in enumerate(outcomes) if hit)
    return total / np.sum((truth.rows.label == label) & ~truth.rows.difficult)


@given(st.integers(0, 10_000))
def test_voc_ap_equals_a_literal_version(seed):
    scenes = noisy_scenes(seed, difficult=0.3)
    for label, scores in enumerate(measure(match(scenes)).by_class.values()):
        assert scores.voc_ap == (pytest.approx(literal_voc_ap(scenes, label)) if scores.truths else None)


def one_image(truth, detections):
    return Scenes.of(
        "ab",
        Images.of(["only"], 100, 100),
        Ragged.from_counts(truth, [len(truth)]),
        Ragged.from_counts(detections, [len(detections)]),
    )


def test_a_dropped_candidate_does_not_take_a_kept_ones_object():
    box = [0, 0, 10, 10]
    scenes = one_image(
        Annotations.of([0, 0, 1], [box, [50, 50, 60, 60], box], difficult=[False, False, True]),
        Detections.of([box, box, [20, 20, 30, 30], box], Candidates.of([0, 0, 0, 1], [0.7, 0.6, 0.65, 0.9])),
    )
    keep = np.array([False, True, True, True])
    kept_only, everything = (measure(match(scenes, keep=keep, rank_all=flag)).overall for flag in (0, 1))
    assert (kept_only.truths, kept_only.kept, kept_only.correct, kept_only.f2) == (2, 2, 1, 0.5)
    assert replace(everything, ap=0, coco_ap=0, voc_ap=0) == replace(kept_only, ap=0, coco_ap=0, voc_ap=0)
    assert (kept_only.voc_ap, everything.voc_ap) == (0.25, 0.5)


def test_an_error_that_takes_anothers_place_is_neither_mended_nor_caused():
    boxes = np.arange(5)[:, None] * 20.0 + [0, 0, 10, 10]
    # By box: a wrong class made right, a wrong class for another, one dropped, one new, an object found.
    rows = [(0, 1, 1, 0), (0, 0, 0, 1), (1, 1, 1, 0), (1, 2, 0, 1), (3, 0, 1, 0), (4, 1, 0, 1), (2, 0, 0, 1)]
    box, label, *kept = np.array(rows).T
    scenes = Scenes.of(
        "abc",
        Images.of(["only"], 100, 100),
        Ragged.from_counts(Annotations.of(0, boxes[:3]), [3]),
        Ragged.from_counts(Detections.of(boxes[box], Candidates.of(label, np.full(7, 0.5))), [7]),
    )
    sides = [examine(scenes, scenes.candidates.rows.score, own > 0, object_sizes(scenes))[2] for own in kept]
    changes = Changes.of(*sides, 0, np.arange(1))
    assert +Counter(by_kind(changes.mended.sum(axis=0))) == {"class": 1, "background": 1, "missed": 1}
    assert +Counter(by_kind(changes.caused.sum(axis=0))) == {"background": 1}


def test_masks_are_used_only_where_both_sides_have_one():
    box, diagonal = [[0, 0, 8, 8]], masks.stack([masks.encode(np.eye(8, dtype=bool))])
    full = masks.stack([masks.encode(np.ones((8, 8), bool))])
    for mask, correct in [(None, 1), (full, 0), (diagonal, 1)]:
        found = Detections.of(box, Candidates.of([0], [1]), masks=mask)
        assert (
            measure(match(one_image(Annotations.of([0], box, masks=diagonal), found))).overall.correct
            == correct
        )


def test_shards_in_any_order_give_the_same_measures():
    scenes = noisy_scenes(1, images=20)
    shards = concat([match(scenes[13:]), match(scenes[:0]), match(scenes[:13])])
    assert measure(shards).by_class == measure(match(scenes)).by_class
    assert bootstrap(shards, resamples=5) == bootstrap(match(scenes), resamples=5)


def test_scoring_some_classes_equals_dropping_the_others():
    scenes = noisy_scenes(2)
    assert measure(match(scenes), ["a", "c"]).overall == measure(match(scenes.with_classes("ac"))).overall


@pytest.mark.parametrize("images", [[], ["empty"]])
def test_nothing_to_measure(images):
    matches = match(Scenes.of("ab", Images.of(images)))
    assert (measure(matches).overall.f2, measure(matches).overall.ap) == (0, None)
    assert "ap" not in bootstrap(matches, resamples=2)


@pytest.mark.parametrize("cells", [1, 1 << 17])
def test_a_resample_equals_measuring_copies_of_the_images(monkeypatch, cells):
    monkeypatch.setattr("ctxdask.evaluation.measures._CELLS_AT_ONCE", cells)
    scenes = noisy_scenes(3, images=12)
    scenes = scenes[np.argsort(scenes.images.id.astype(int))]
    rng = np.random.default_rng(1)
    # Scores that never tie across images, whose order among copies would be arbitrary.
    matches = match(scenes, rng.random(len(scenes))[scenes.candidates.owner])
    copied = measure(matches[np.random.default_rng(0).integers(12, size=12)]).overall
    drawn = resample(matches, None, None, 1)[1]
    assert drawn[:3] == pytest.approx([copied.precision, copied.recall, copied.f2])
    matches = match(scenes, rng.random(len(scenes.candidates.rows)))
    copied = measure(matches[np.random.default_rng(0).integers(12, size=12)]).overall
    drawn = resample(matches, None, None, 1)[1]
    assert drawn == pytest.approx([getattr(copied, name) for name in MEASURES])


def test_copies_in_a_group_do_not_narrow_an_interval():
    scenes = noisy_scenes(5, images=30)
    copies = scenes[np.repeat(np.arange(30), 9)]
    images = Images.of([f"{row:03}" for row in range(270)], group=copies.images.name)
    once, nine_times = bootstrap(match(scenes))["f2"], bootstrap(match(replace(copies, images=images)))["f2"]
    assert nine_times.high - nine_times.low == pytest.approx(once.high - once.low, rel=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_an_interval_holds_its_estimate(seed):
    matches = match(noisy_scenes(seed, images=6))
    for interval in bootstrap(matches, resamples=60, confidence=0.1).values():
        assert 0 <= interval.low <= interval.value <= interval.high <= 1


def test_a_crowd_is_seen_whole_without_a_limit():
    boxes = np.arange(200)[:, None] * 10.0 + [0, 0, 8, 8]
    scenes = one_image(Annotations.of(0, boxes), Detections.of(boxes, Candidates.of(0, np.full(200, 0.9))))
    assert measure(match(scenes)).overall.ap == pytest.approx(51 / 101)
    assert measure(match(scenes, most=None)).overall.ap == pytest.approx(1)


def test_paired_intervals():
    scenes = noisy_scenes(4, images=60)
    everything = match(scenes)
    assert {(one.low, one.high) for one in bootstrap(everything, everything, resamples=9).values()} == {
        (0, 0)
    }
    gain = bootstrap(everything, match(scenes, keep=scenes.candidates.rows.score > 0.8))["recall"]
    assert 0 < gain.low < gain.value < gain.high
    with pytest.raises(ValueError, match="same images"):
        bootstrap(everything, everything[1:])


def test_folds_are_even_and_depend_only_on_the_name():
    names = [f"image{index}" for index in range(5000)]
    folds = assign_folds(Images.of(names, 1, 1), 5)
    assert np.bincount(folds).min() > 900
    assert assign_folds(Images.of(names[::-7], 1, 1), 5).tolist() == folds[::-7].tolist()
    assert np.mean(stable_hash(names, "other") % 5 == folds) == pytest.approx(0.2, abs=0.03)

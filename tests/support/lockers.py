"""The demo's numbered lockers as scenes, without their pictures."""

import numpy as np

from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.synthetic.lockers import CLASSES, draw_lockers, misread
from ctxdask.synthetic.offices_and_streets import HEIGHT, WIDTH, box_of
from ctxdask.tables import Ragged


def locker_scenes(seed, images, detected=True):
    drawings = [draw_lockers(number, seed) for number in range(images)]
    names, outlines = zip(*(one for drawing in drawings for one in drawing.objects), strict=True)
    truth = Annotations.of(list(map(CLASSES.index, names)), list(map(box_of, outlines)))
    found = [misread(drawing) for drawing in drawings]
    names, boxes, scores = zip(*(one for image in found for one in image), strict=True)
    detections = Detections.of(np.array(boxes), Candidates.of(list(map(CLASSES.index, names)), scores))
    return Scenes.of(
        CLASSES,
        Images.of([f"{seed}-{number}" for number in range(images)], WIDTH, HEIGHT),
        Ragged.from_counts(truth, [len(drawing.objects) for drawing in drawings]),
        Ragged.from_counts(detections, list(map(len, found))) if detected else None,
    )

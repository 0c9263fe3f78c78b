"""Synthetic scenes, written as a user's dataset would be."""

import io
from typing import Any
from xml.etree import ElementTree

import msgspec
from PIL import Image

from ctxdask import files
from ctxdask.arrays import Floats
from ctxdask.files import Location
from ctxdask.synthetic import lockers
from ctxdask.synthetic.offices_and_streets import HEIGHT, WIDTH, Drawing, box_of, draw_scene, imitate_detector

DATA, DETECTIONS, RELATIONS = "data", "detections.json", "relations.csv"
LOCKERS = "lockers"
NOTE = "SYNTHETIC.md"


def draw_dataset(out: Location, images: int) -> None:
    """Write the scenes, an imitated detector's output and named relations."""
    data = files.join(out, DATA)
    files.publish(
        f"{data}/{NOTE}", b"These scenes are synthetic. `ctxdask demo` drew them, and replaces them.\n"
    )
    drawings = {f"scene{number:04}": draw_scene(number) for number in range(images)}
    classes = sorted({name for drawing in drawings.values() for name, _ in drawing.objects})
    detections, relations = [], ["image,subject,object,relation"]
    for name, drawing in drawings.items():
        files.publish(f"{data}/Images/{name}.jpg", _jpeg(drawing))
        files.publish(f"{data}/Annotations/{name}.xml", _labelme(name, drawing))
        relations += [
            f"{name},{subject},{other},{relation}" for subject, other, relation in drawing.relations
        ]
        detections += _results(name, imitate_detector(drawing, classes), classes)
    files.publish(files.join(out, DETECTIONS), msgspec.json.encode(detections))
    files.publish(files.join(out, RELATIONS), "\n".join([*relations, ""]).encode())


def draw_lockers(out: Location, images: int) -> None:
    """Write the lockers as COCO, with an imitated detector's output."""
    folder, listed, objects, detections = files.join(out, LOCKERS), [], [], []
    for number in range(images):
        name, drawing = f"lockers{number:04}", lockers.draw_lockers(number)
        files.publish(f"{folder}/{DATA}/{name}.jpg", _jpeg(drawing))
        listed.append({"id": name, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT})
        objects += _results(
            name, [(label, box_of(outline), 1.0) for label, outline in drawing.objects], lockers.CLASSES
        )
        detections += _results(name, lockers.misread(drawing), lockers.CLASSES)
    coco = {
        "images": listed,
        "categories": [{"id": int(name), "name": name} for name in lockers.CLASSES],
        "annotations": [
            {"id": id} | {key: row[key] for key in row if key != "score"} for id, row in enumerate(objects, 1)
        ],
    }
    files.publish(f"{folder}/{DATA}/annotations.json", msgspec.json.encode(coco))
    files.publish(f"{folder}/{DETECTIONS}", msgspec.json.encode(detections))


def _jpeg(drawing: Drawing) -> bytes:
    Image.fromarray(drawing.pixels()).save(picture := io.BytesIO(), "jpeg", quality=92)
    return picture.getvalue()


def _results(image: str, found: list[tuple[str, Floats, float]], classes: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "image_id": image,
            "category_id": classes.index(label) + 1,
            "bbox": [round(float(side), 1) for side in (*xyxy[:2], *(xyxy[2:] - xyxy[:2]))],
            "score": round(score, 4),
        }
        for label, xyxy, score in found
    ]


def _labelme(name: str, drawing: Drawing) -> bytes:
    def add(parent: ElementTree.Element, tag: str, **texts: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for child, text in texts.items():
            ElementTree.SubElement(element, child).text = str(text)
        return element

    root = add(
        ElementTree.Element("file"),
        "annotation",
        filename=f"{name}.jpg",
        scenedescription=f"synthetic {drawing.scene_type}",
    )
    add(root, "imagesize", nrows=HEIGHT, ncols=WIDTH)
    for number, (label, points) in enumerate(drawing.objects):
        polygon = add(add(root, "object", name=label, deleted=0, id=number), "polygon")
        for x, y in points:
            add(polygon, "pt", x=x, y=y)
    ElementTree.indent(root)
    content: bytes = ElementTree.tostring(root, "utf-8")
    return content

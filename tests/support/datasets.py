"""Small annotation files, written by hand the way their tools write them."""

import json

import numpy as np
from PIL import Image

from ctxdask import masks


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def photograph(path, width=40, height=30, orientation=None):
    """Stored at width x height, red in its stored top-left quarter."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[: height // 2, : width // 2, 0] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation or 1
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **({"exif": exif} if orientation else {}))
    return path


def polygon(*points):
    return "<polygon>" + "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in points) + "</polygon>"


SQUARE = polygon((2, 3), (12, 3), (12, 9), (2, 9))
SIZE = "<imagesize><nrows>30</nrows><ncols>40</ncols></imagesize>"


def labelme_object(name="car", shape=SQUARE, more=""):
    return f"<object><name>{name}</name>{more}{shape}</object>"


def annotation(*parts):
    return "<annotation>" + "".join(parts) + "</annotation>"


def bndbox(xmin=3, ymin=4, xmax=12, ymax=9):
    return f"<bndbox><xmin>{xmin}</xmin><ymin>{ymin}</ymin><xmax>{xmax}</xmax><ymax>{ymax}</ymax></bndbox>"


def voc(*objects, size=(40, 30)):
    listed = (f"<object>{one}</object>" for one in objects)
    return annotation(f"<size><width>{size[0]}</width><height>{size[1]}</height></size>", *listed)


def coco(*annotations, images=(1,), categories=((1, "car"),)):
    """Annotations need only what differs from a box on the first image."""
    usual = {"image_id": images[0], "category_id": categories[0][0], "bbox": [2, 3, 10, 6]}
    return {
        "images": [{"id": id, "file_name": f"p{id}.jpg", "width": 40, "height": 30} for id in images],
        "categories": [{"id": id, "name": name} for id, name in categories],
        "annotations": [usual | {"id": id} | own for id, own in enumerate(annotations, 1)],
    }


def names(scenes):
    return [scenes.classes[label] for label in scenes.annotations.rows.label]


def boxes(scenes):
    return np.round(scenes.annotations.rows.xyxy, 5).tolist()


def pixels(scenes, row=0):
    image = scenes.annotations.owner[row]
    size = int(scenes.images.height[image]), int(scenes.images.width[image])
    return masks.decode(scenes.annotations.rows.masks.at(row), *size)

"""A new format takes one class and one line."""

import json

import pytest

import ctxdask
from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import registry
from ctxdask.formats.base import Format
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.formats.reading import Picture, Shape


class Toy(Format):
    suffixes = (".toy",)

    def recognises(self, location):
        return files.read(location).startswith(b"toy")

    def read_picture(self, entry):
        rows = json.loads(files.read(entry.location)[3:])
        return Picture(
            entry.name, [Shape(name, box, score=score) for name, box, score in rows], width=9, height=9
        )

    def write(self, job):
        for batch in job.batches():
            objects, names = batch.objects.rows, list(job.class_ids)
            for image, name in enumerate(batch.images.name.tolist()):
                rows = [
                    [names[objects.label[row]], objects.xyxy[row].tolist(), 0.5]
                    for row in batch.rows_of(image)
                ]
                job.write(f"{job.path_for(name)}.toy", b"toy" + json.dumps(rows).encode())


def test_a_registered_format_is_recognised_read_and_written(tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    written = {"a.toy": 'toy[["cat", [1.0, 2.0, 3.0, 4.0], 0.5]]', "b.toy": "toy[]"}
    for name, text in written.items():
        (data / name).write_text(text)
    with pytest.raises(InputError, match="no files of a known format"):
        read_dataset(data)

    monkeypatch.setitem(registry.FORMATS, "toy", (f"{__name__}:Toy", {"dataset", "export"}))
    assert read_dataset(data / "a.toy").annotations.rows.xyxy.tolist() == [[1, 2, 3, 4]]
    assert read_scenes(data, data).candidates.rows.score.tolist() == [0.5]
    ctxdask.ingest(data, tmp_path / "store", workers=1)
    ctxdask.export(tmp_path / "store", "toy", tmp_path / "out")
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == written

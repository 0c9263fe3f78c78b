"""Files that are read in pieces give what Python's own parser, or one piece, gives."""

import json
import random
import re
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxdask.errors import InputError
from ctxdask.formats import datasets, json_pieces, limits
from ctxdask.formats.datasets import read_dataset, read_detections
from ctxdask.formats.detections import read_scenes
from ctxdask.runtime import exchange, parts
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Labelling, Proposals, Scenes
from ctxdask.stages import match_images, relabel, sizing
from ctxdask.stages.ingest import Reader
from ctxdask.stages.write_rows import Labelled

from support.datasets import coco, write
from support.scenes import assert_same

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")
TEXTS = st.text('{}[],:"\\ \né\u225b\U0001f600a', max_size=12)
VALUES = st.recursive(
    st.integers(0, 99) | TEXTS | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
ROWS = st.lists(VALUES, max_size=12)


@contextmanager
def in_blocks_of(size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_pieces, "BLOCK_BYTES", size)
        patch.setattr(json_pieces, "BLOCKS_A_PIECE", 2)
        patch.setattr(exchange, "FAN_OUT", 3)
        patch.setattr(match_images, "ROWS_A_TASK", 16)
        yield


def fragments(path):
    pieces = json_pieces.pieces(str(path), lambda function, items: list(map(function, items)))
    return [fragment.parse(Any) for piece in pieces for fragment in piece.fragments()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pieces")


@settings(max_examples=150)
@given(
    ROWS | st.dictionaries(TEXTS, ROWS | VALUES, max_size=4),
    st.sampled_from([4, 8, 20, 64]),
    st.sampled_from(ENCODINGS),
    st.sampled_from([None, 2]),
    st.booleans(),
)
def test_fragments_add_up_to_the_document(folder, document, block, encoding, indent, escaped):
    text = json.dumps(document, indent=indent, ensure_ascii=escaped)
    with in_blocks_of(block):
        read = fragments(write(folder / "a.json", text.encode(encoding)))
    if isinstance(document, list):
        assert [row for part in read for row in part] == document
        return
    joined = {}
    for key, value in (item for part in read for item in part.items()):
        earlier = joined.get(key)
        joined[key] = (
            value if earlier is None else earlier + value if type(value) is list else earlier | value
        )
    assert joined == document


def world(seed, images=9):
    """Instances and results in no order, with every kind of row."""
    rng = random.Random(seed)
    ids = [rng.choice([number, f"x{number}"]) for number in range(images)]
    shapes = [
        {},
        {"segmentation": [[1, 2, 20, 3, 9, 17.5]], "area": 7.5},
        {"segmentation": {"size": [30, 40], "counts": [64, 5, 21, 30, 1080]}, "bbox": None},
        {"note": '"},{"id":1}],\\', "parts": [{"a": 1}, {"b": [2]}], "weight": float("nan")},
    ]

    def rows(count):
        for _ in range(count):
            box = [rng.randrange(20) for _ in range(4)]
            yield {
                "image_id": rng.choice(ids[1:]),
                "category_id": rng.choice([1, 5]),
                "bbox": box,
            } | rng.choice(shapes)

    truth = coco(*rows(30), images=ids, categories=[(1, "car"), (5, "b]u{s")])
    truth["images"][2] |= {"file_name": truth["images"][7]["file_name"], "neg_category_ids": [5]}
    truth["info"] = {"images": [1, 2], "note": "]"}
    found = [row | {"score": rng.random()} for row in rows(40)]
    for row, track in zip(found, [1, 2.5, True, "a"][: seed % 5], strict=False):
        row["track"] = track
    found[-1] |= {"image_id": "absent", "track": 7}
    rng.shuffle(found)
    return dict(rng.sample(list(truth.items()), len(truth))), found


def through_shards(truth, found, shard_size=None, room=0):
    with open_run(workers=1) as run:
        run.parts.room = room
        data = Reader(run, shard_size=shard_size).read(truth, None, found)
        return Scenes.join([shard.load() for shard in data.shards]), [len(shard) for shard in data.shards]


@pytest.mark.parametrize("seed", range(5))
def test_any_pieces_and_shards_give_the_same_scenes(tmp_path, seed):
    texts = (json.dumps(one, indent=seed % 2 or None).encode(ENCODINGS[seed]) for one in world(seed))
    truth, found = (
        write(tmp_path / name, text) for name, text in zip(("t.json", "f.json"), texts, strict=True)
    )
    expected = read_scenes(truth, found)
    assert (len(expected.annotations.rows), len(expected.detections.rows)) == (30, 39)
    with in_blocks_of(400):
        assert_same(read_scenes(truth, found), expected)
        assert_same(through_shards(truth, found, 1 + seed, room=1 << 20 if seed else 0)[0], expected)


@pytest.mark.parametrize("to", ["coco", "csv"])
def test_relabelled_rows_do_not_depend_on_the_pieces(tmp_path, to):
    truth, rows = world(3)
    truth, found = write(tmp_path / "t.json", truth), write(tmp_path / "f.json", rows)

    def written(shard_size):
        with open_run(workers=1) as run:
            reader, run.draft = Reader(run, shard_size=shard_size), str(tmp_path / "out")
            data, imported = reader.with_detections(reader.read(truth), found, keep_file=True)
            labelled = []
            for shard in data.shards:
                own, each = shard.load().candidates.rows, np.ones(len(shard))
                source = np.flatnonzero(own.score > 0.7)
                added = Proposals(source, 1 - own.label[source], own.score[source] / 4, source < 0)
                labelling = Labelling(own.score / 2, own.score > 0.5, each > 0, each, proposals=added)
                labelled.append(run.parts.hold("verdicts", Labelled(labelling, None)))
            relabel.write(run, data, labelled, imported, to)
        return (tmp_path / "out").read_bytes()

    expected = written(None)
    with in_blocks_of(300):
        assert written(2) == expected
    if to == "coco":
        back = json.loads(expected)
        assert [row["detector_score"] for row in back[:40]] == [row["score"] for row in rows]
        sure = [at for at, row in enumerate(rows) if row["score"] > 0.7 and row["image_id"] != "absent"]
        assert [row["source_row"] for row in back[40:]] == sure


@pytest.mark.parametrize("indent", [None, 1])
def test_damage_is_placed_in_the_whole_file(tmp_path, indent):
    text, rng = json.dumps(world(1)[0], indent=indent), random.Random(0)
    places = [found.start() for found in re.finditer(r'["\[\]{}:]', text)]
    for at in rng.sample(places, 25):
        for damaged in (text[:at], text[:at] + text[at + 1 :], text[:at] + "]" + text[at:]):
            try:
                json.loads(damaged)
            except json.JSONDecodeError as error:
                message = re.escape(f"{error.msg}: line {error.lineno} column {error.colno}")
                with in_blocks_of(200), pytest.raises(InputError, match=f"^{message}$"):
                    fragments(write(tmp_path / "a.json", damaged))


@pytest.mark.parametrize("text", ["[1, 2 ,  [3],4  ]", '{"a": [ 1,22], "bc": [], "d": {"e": 1, "f": 2 }}'])
def test_a_stray_comma_is_refused_wherever_the_cuts_fall(tmp_path, text):
    for at in (found.end() for found in re.finditer(r"[\[{,\d] ?", text)):
        for shift in range(4):
            damaged = " " * shift + text[:at] + "," + text[at:] + " " * 8
            try:
                json.loads(damaged)
            except json.JSONDecodeError:
                with in_blocks_of(4), pytest.raises(InputError, match="line 1 column"):
                    fragments(write(tmp_path / "a.json", damaged))


def test_a_bad_row_is_counted_in_the_whole_file(tmp_path):
    truth, found = world(0)
    truth["annotations"][27]["image_id"] = found[33]["image_id"] = None
    with in_blocks_of(200):
        with pytest.raises(InputError, match=r"t.json: .*`\$.annotations\[27\].image_id`"):
            read_dataset(write(tmp_path / "t.json", truth))
        with pytest.raises(InputError, match=r"f.json: .*`\$\[33\].image_id`"):
            read_detections(write(tmp_path / "f.json", found))


def test_a_row_without_an_end_is_refused_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BYTES_A_ROW", 500)
    with in_blocks_of(100), pytest.raises(InputError, match="over the limit of 500"):
        read_dataset(write(tmp_path / "t.json", coco({"note": "x" * 2000})))


def test_a_server_without_ranges_and_an_archive(tmp_path):
    expected = read_dataset(path := write(tmp_path / "t.json", world(2)[0]))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "t.json")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, in_blocks_of(1000):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for url in (f"http://127.0.0.1:{server.server_port}/t.json", f"zip://t.json::{tmp_path}/a.zip"):
            assert sum(len(part.get("annotations", ())) for part in fragments(url)) == len(
                expected.annotations.rows
            )
        server.shutdown()


def test_shards_follow_their_work(tmp_path, monkeypatch):
    """Two crowded images among empty ones, and two others with many detections."""
    monkeypatch.setattr(sizing, "PAIRS", 100)
    monkeypatch.setattr(sizing, "ANNOTATIONS", 10)
    truth = write(tmp_path / "t.json", coco(*[{"image_id": 0}, {"image_id": 1}] * 10, images=range(8)))
    rows = [{"image_id": id, "category_id": 1, "bbox": [1, 1, 2, 2], "score": 0.5} for id in (5, 6) * 10]
    assert through_shards(truth, None)[1] == [1, 7]
    scenes, sizes = through_shards(truth, write(tmp_path / "f.json", rows))
    assert sizes == [1, 5, 2]
    assert scenes.detections.counts.tolist() == [0, 0, 0, 0, 0, 10, 10, 0]


def test_a_folder_of_detections_in_pieces(tmp_path, monkeypatch):
    truth = write(tmp_path / "t.json", coco({}, images=range(5), categories=[(1, "car"), (5, "bus")]))
    for image in range(1, 5):
        write(tmp_path / f"labels/p{image}.txt", f"{image // 3} 0.5 0.5 0.25 0.2 0.{image}\n" * image)
    monkeypatch.setattr(datasets, "_FILES_A_PIECE", 2)
    scenes, _ = through_shards(truth, tmp_path / "labels", 2)
    assert_same(scenes, read_scenes(truth, tmp_path / "labels"))
    assert scenes.candidates.rows.label.tolist() == [0] * 3 + [1] * 7


@pytest.mark.parametrize(
    "key",
    [lambda id: {"image_id": f"a/p{id}.png"}, lambda id: {"image_id": id + 1, "file_name": f"p{id}.jpg"}],
)
def test_images_are_matched_by_one_rule_in_every_bucket(tmp_path, key, caplog):
    truth = write(tmp_path / "t.json", coco({}, images=range(30)))
    rows = [key(id) | {"category_id": 1, "bbox": [1, 1, 2, 2], "score": id} for id in range(39, 4, -1)]
    with in_blocks_of(300):
        scenes, _ = through_shards(truth, write(tmp_path / "f.json", rows), 7, room=1 << 20)
    assert scenes.candidates.rows.score.tolist() == scenes.detections.owner.tolist() == list(range(5, 30))
    assert re.search("10 detections are of images that the dataset lacks: .* and 4 more", caplog.text)


def test_an_id_twice_in_different_pieces(tmp_path):
    truth = write(tmp_path / "t.json", coco({}, images=[*range(30), "3"]))
    with in_blocks_of(300), pytest.raises(InputError, match="two of `images` have the id 3"):
        through_shards(truth, None, room=1 << 20)


def test_two_outputs_with_the_same_images_do_not_share_what_is_discarded(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_remember", lambda *_: None)
    truth, rows = world(0)
    found = [write(tmp_path / name, rows) for name in ("a.json", "b.json")]
    scenes, _ = through_shards(write(tmp_path / "t.json", truth), found)
    assert np.bincount(scenes.detections.rows.detector).tolist() == [39, 39]


def test_a_coco_file_with_scores_in_pieces(tmp_path):
    document = world(4)[0]
    truth = write(tmp_path / "t.json", document)
    for row in document["annotations"]:
        row["score"] = row["id"] / 100
    expected = read_scenes(truth, found := write(tmp_path / "f.json", document))
    assert len(expected.detections.rows) == 30
    with in_blocks_of(200):
        assert_same(through_shards(truth, found)[0], expected)

import io
import re

import numpy as np
import pytest
from PIL import Image

from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.photographs import thumbnail
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.grouping.groups import find_groups, repeats
from ctxdask.grouping.links import REASONS
from ctxdask.grouping.signatures import THUMBNAIL, Signatures, perceptual_hash
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Annotations, Images, Scenes
from ctxdask.stages.groups import group, with_repeats
from ctxdask.stages.shards import Dataset, Shard, Summary
from ctxdask.tables import Ragged, concat

from support.scenes import assert_same
from support.worlds import CLASSES, HEIGHT, WIDTH, jittered, world


def as_scenes(pictures):
    rows = np.vstack([one.truth for one in pictures])
    boxes = Annotations.of(rows[:, 0], np.hstack([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:]]))
    images = Images.of([one.name for one in pictures], WIDTH, HEIGHT)
    truth = Ragged.from_counts(boxes, [len(one.truth) for one in pictures])
    return Scenes.of(CLASSES, images, truth)


def signed(pictures, pattern=None, picture=None):
    return Signatures.of(as_scenes(pictures), pattern and re.compile(pattern), picture)


def partition(groups):
    return sorted(np.flatnonzero(groups.leader == one).tolist() for one in np.unique(groups.leader))


def reasons(groups):
    return {REASONS[reason] for reason in groups.links.reason}


@pytest.mark.parametrize(
    ("images", "copies", "objects"),
    [(60, 15, (1, 9)), (200, 3, (3, 9)), (60, 15, (1, 2)), (20, 4, (150, 200))],
)
def test_jittered_copies_under_new_names_are_one_group_and_one_image_to_learn_from(images, copies, objects):
    groups = find_groups(signed(jittered(world(0, images, objects), copies)))
    assert partition(groups) == np.arange(images * copies).reshape(images, copies).tolist()
    assert (~groups.redundant).sum() == images


def test_the_order_of_the_images_does_not_matter():
    images = signed(jittered(world(1, 30), 3) + world(2, 100))
    order = np.random.default_rng(0).permutation(len(images))
    first, second = find_groups(images), find_groups(images[order])
    assert images.name[first.leader][order].tolist() == images.name[order][second.leader].tolist()
    assert first.redundant[order].tolist() == second.redundant.tolist()


@pytest.mark.parametrize("pixels", [0, 1, 8])
def test_a_fixed_camera_is_not_one_group_but_copies_among_its_pictures_are(pixels):
    camera = jittered(world(3, 1, (12, 13)), 200, pixels=pixels)
    assert len(partition(find_groups(signed(camera)))) == 200
    if pixels == 8:
        assert len(partition(find_groups(signed(jittered(camera, 3, seed=1))))) == 200


def test_one_long_video_is_cut_into_a_few_stretches():
    [first], rng = world(4, 1, (8, 9)), np.random.default_rng(0)
    drift = np.cumsum(rng.normal(0, 2, (400, 8, 5)) * [0, 1, 1, 0, 0], axis=0)
    groups = find_groups(
        signed([first._replace(name=f"f{n}", truth=first.truth + drift[n]) for n in range(400)])
    )
    assert 4 <= len(stretches := partition(groups)) <= 12
    assert all(one[-1] - one[0] < len(one) + 4 for one in stretches)


def test_names_join_what_layouts_cannot():
    names = ["train/a_jpg.rf.0f", "valid/a_jpg.rf.9e", "p1-left", "p1-right", "p2-left", "other"]
    pictures = [one._replace(name=name) for one, name in zip(world(5, 6), names, strict=True)]
    groups = find_groups(signed(pictures, r"^(p\d+)-"))
    assert partition(groups) == [[0, 1], [2, 3], [4], [5]]
    assert reasons(groups) == {"source", "chosen"}
    assert not groups.redundant.any()


def test_a_photograph_saved_again_is_known_whatever_its_annotations(tmp_path):
    rng, hashes = np.random.default_rng(0), []
    originals = [Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)) for _ in range(20)]
    versions = [(one, (320, 240), 95) for one in originals] + [(originals[3], (200, 150), 40)]
    for picture, size, quality in versions:
        picture.resize(size, Image.Resampling.BICUBIC).save(content := io.BytesIO(), "JPEG", quality=quality)
        (tmp_path / "one.jpg").write_bytes(content.getvalue())
        hashes.append(perceptual_hash(thumbnail(str(tmp_path / "one.jpg"), THUMBNAIL)))
    groups = find_groups(signed(world(6, 21), picture=np.array(hashes)))
    assert [one for one in partition(groups) if len(one) > 1] == [[3, 20]]
    assert reasons(groups) == {"photograph"}


def test_a_revision_is_known_and_namesakes_are_not():
    ours = world(7, 60)
    redrawn = [one._replace(name=own.name) for one, own in zip(world(8, 60), ours, strict=True)]
    revised = [one._replace(truth=one.truth[1:]) for one in ours[:50]] + redrawn[50:]
    for theirs, expected in (revised, 60), (redrawn, 0), (jittered(ours[:20], 2) + world(9, 30), 40):
        both = signed(ours + theirs)
        assert repeats(both, find_groups(both), 60).tolist() == (np.arange(len(theirs)) < expected).tolist()


def test_of_a_dataset_whose_folders_share_names_only_the_part_in_common_is_known():
    whole = [one._replace(name=f"room{n % 4}/{n // 4:04}") for n, one in enumerate(world(10, 400, (3, 9)))]
    ours = np.random.default_rng(0).random(400) < 0.75
    both = signed([one for one, own in zip(whole, ours, strict=True) if own] + whole)
    assert repeats(both, find_groups(both), ours.sum()).tolist() == ours.tolist()


@pytest.mark.parametrize(
    ("name", "least", "most"), [("coco/val.json", 1, 1), ("teeth/train.json", 0.85, 0.98)]
)
def test_real_images_stay_apart(real_data, name, least, most):
    folder, file = name.split("/")
    images = Signatures.of(read_dataset(real_data(folder) / file))
    assert least <= len(partition(find_groups(images))) / len(images) <= most


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr("ctxdask.stages.linking.BYTES_A_BUCKET", 20_000)
    monkeypatch.setattr("ctxdask.stages.linking.SAMPLED_A_BUCKET", 64)


def dataset(run, scenes, size):
    pieces = (scenes[start : start + size] for start in range(0, len(scenes), size))
    class_file = ClassFile.of(CLASSES)
    shards = tuple(Shard(run.parts.hold("scenes", one), len(one), class_file) for one in pieces)
    return Dataset("here", shards, class_file, Vocabulary(CLASSES), Summary.of(scenes))


def test_searching_in_buckets_finds_the_same_groups_for_any_shard_size(small_buckets):
    pictures = jittered(world(11, 40, (3, 9)), 3) + world(12, 200, (3, 9))
    pictures[-2:] = [one._replace(name=f"a.rf.{n}") for n, one in enumerate(pictures[-2:])]
    scenes, whole, found = as_scenes(pictures), find_groups(signed(pictures)), []
    with open_run(workers=1) as run:
        for size in 23, 1000:
            data = group(run, dataset(run, scenes, size))
            found.append(concat([shard.load().images for shard in data.shards]))
        repeated = with_repeats(run, dataset(run, as_scenes(pictures[90:150] + world(13, 50)), 17), data)[1]
    assert_same(*found)
    assert found[0].unit.tolist() == scenes.images.name[whole.leader].tolist()
    assert found[0].redundant.tolist() == whole.redundant.tolist()
    assert data.grouped.count == 40 + 199
    assert repeated.tolist() == [True] * 60 + [False] * 50


def test_no_clip_is_cut_at_the_edge_of_a_bucket(small_buckets):
    """The clips are numbered straight through, and move too fast for any search but that by names."""
    rng, frames = np.random.default_rng(0), []
    for first in world(14, 10, (2, 3)):
        drift = np.cumsum(rng.normal(0, 0.06, (50, 2, 2)), axis=0) * first.truth[:, 3:]
        for moved in np.pad(drift, [(0, 0), (0, 0), (1, 2)]):
            frames.append(first._replace(name=f"f{len(frames)}", truth=first.truth + moved))
    with open_run(workers=1) as run:
        data = group(run, dataset(run, as_scenes(frames), 100))
        units = concat([shard.load().images for shard in data.shards]).unit.reshape(10, 50)
    assert (units == units[:, :1]).all()
    assert len(set(units[:, 0].tolist())) == 10

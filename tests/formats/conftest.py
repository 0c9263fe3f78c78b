from dataclasses import replace

import numpy as np
import pytest

from ctxdask.arrays import TEXT
from ctxdask.classes import ClassSpec
from ctxdask.context.pairs import pair_features
from ctxdask.context.published import count_published
from ctxdask.maps.statistics import count_maps
from ctxdask.store import columns, writer
from ctxdask.store.manifest import Manifest
from ctxdask.store.schema import Dimension, store_schema


@pytest.fixture(scope="session")
def store_of(tmp_path_factory):
    """Writes scenes, and each setting's (score, kept), in chunks so short that reads cross them."""

    def written(scenes, results=None, **settings):
        block = columns.scene_columns(scenes) | columns.count_columns(
            count_published(scenes) + count_maps(scenes)
        )
        pairs = pair_features(scenes.annotations)
        block |= columns.table_columns("annotation_pair", pairs.rows) | {
            "image_annotation_pair_count": pairs.counts,
            "image_detection_pair_count": np.zeros(len(scenes), int),
            "image_fold": np.zeros(len(scenes), int),
            "class": np.array(scenes.classes, TEXT),
            "setting": np.array(list(settings), TEXT),
        }
        if settings:
            block["label_score"], block["label_kept"] = map(
                np.column_stack, zip(*settings.values(), strict=True)
            )
        manifest = Manifest(
            True, "test", {}, tuple(map(ClassSpec, scenes.classes)), bool(len(scenes.detections.rows))
        )
        manifest = replace(
            manifest, class_ids={name: 10 + label for label, name in enumerate(scenes.classes)}
        )
        data = {None: scenes.candidates.rows.data, **(results or {})}
        manifest = replace(manifest, columns=columns.declare_columns([data]))
        block |= columns.data_columns(manifest.columns, data, len(scenes.candidates.rows))
        location = tmp_path_factory.mktemp("store") / "store.zarr"
        with pytest.MonkeyPatch.context() as patch:
            for name, rows in {
                "image": 7,
                "annotation": 11,
                "detection": 13,
                "candidate": 17,
                "annotation_run": 200,
                "annotation_pair": 50,
            }.items():
                patch.setitem(store_schema().dimensions, name, Dimension(rows))
            plan = writer.begin(str(location), manifest, [writer.sizes_of(block)])
            writer.write_blocks(plan, range(1), lambda _: [block])
            writer.finish(plan)
        return location

    return written

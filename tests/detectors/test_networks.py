"""Small random networks of the real architectures, on the GPU if there is one, beside the CPU's answers."""

import numpy as np
import pytest

from ctxdask.detectors import hub
from ctxdask.detectors.pretrained import HubDetector, HubFeatures
from ctxdask.errors import InputError
from ctxdask.geometry import pairwise_iou

from support.scenes import assert_same

torch = pytest.importorskip("torch", reason="needs the extra `pretrained`")
transformers = pytest.importorskip("transformers", reason="needs the extra `pretrained`")


def saved(network, processor, folder):
    network.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return network, processor, str(folder)


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        num_queries=6,
        init_std=0.2,
        id2label={0: "tv", 1: "kite", 2: "monitor"},
    )
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 96})
    return saved(transformers.DetrForObjectDetection(config), processor, tmp_path_factory.mktemp("detr"))


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=24, num_hidden_layers=1, num_attention_heads=2, patch_size=4, image_size=64
    )
    processor = transformers.BitImageProcessorPil(do_resize=False, do_center_crop=False)
    return saved(transformers.Dinov2Model(config), processor, tmp_path_factory.mktemp("dino"))


def pictures(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, (*shape, 3), np.uint8) for shape in shapes]


def on_cpu(network, processor, picture):
    with torch.inference_mode():
        return network(**processor(picture, return_tensors="pt"))


def test_queries_keep_their_class_distribution(detr):
    network, processor, folder = detr
    [picture] = pictures((64, 96))
    detector = HubDetector.named(folder, {"tv": "screen", "monitor": "screen", "kite": "kite"}.get)
    found = detector(picture)
    output = on_cpu(network, processor, picture)
    own = output.logits[0].softmax(1).numpy()
    expected = np.column_stack([own[:, 0] + own[:, 2], own[:, 1]])
    order = np.argsort(-expected.max(axis=1))
    boxes = processor.post_process_object_detection(output, 0, [(64, 96)])[0]["boxes"].numpy()
    assert detector.classes == ("screen", "kite")
    np.testing.assert_allclose(found.candidates.rows.score.reshape(6, 2), expected[order], atol=5e-3)
    np.testing.assert_allclose(found.xyxy, boxes.clip(0, [96, 64, 96, 64])[order], atol=0.5)
    loaded = hub._network(detector.model, "AutoModelForObjectDetection")
    assert loaded.device.type == ("cuda" if torch.cuda.is_available() else "cpu")


def resnet(*stages):
    features = [f"stage{stage}" for stage in stages]
    return transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[32] * 4, depths=[1, 2, 1, 1], out_features=features
    )


LAYERS = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 6}
DENSE = LAYERS | {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "init_std": 0.2}
HYBRID = LAYERS | {"encoder_in_channels": [32] * 3, "decoder_in_channels": [32] * 3, "encoder_hidden_dim": 32}
VIT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "num_detection_tokens": 6}
FAMILIES = {
    "detr": ("Detr", DENSE, (4,)),
    "table-transformer": ("Detr", DENSE, (4,)),
    "conditional_detr": ("ConditionalDetr", DENSE, (4,)),
    "dab-detr": ("ConditionalDetr", DENSE | {"hidden_size": 32}, (4,)),
    "deformable_detr": ("DeformableDetr", DENSE, (2, 3, 4)),
    "rt_detr": ("RTDetr", HYBRID, (2, 3, 4)),
    "rt_detr_v2": ("RTDetr", HYBRID, (2, 3, 4)),
    "d_fine": ("RTDetr", HYBRID, (2, 3, 4)),
    "yolos": ("Yolos", VIT | {"image_size": [64, 64], "initializer_range": 0.2}, ()),
}
FIXED = {"size": {"height": 64, "width": 96}}
BY_THE_GUIDE = {
    "size": {"max_height": 96, "max_width": 96},
    "do_pad": True,
    "pad_size": {"height": 96, "width": 96},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_what_its_own_post_processing_does(family, tmp_path):
    torch.manual_seed(0)
    kind, sizes, stages = FAMILIES[family]
    backbone = {"backbone_config": resnet(*stages)} if stages else {}
    config = transformers.AutoConfig.for_model(family, id2label=dict(enumerate("abc")), **sizes, **backbone)
    network = transformers.AutoModelForObjectDetection.from_config(config)
    for name, values in network.state_dict().items():
        if "normalization" in name and values.is_floating_point():
            values.uniform_(0.5, 1) if name.endswith(("var", "weight")) else values.normal_(0, 0.2)
        elif name.endswith("bias") and values.shape == (3,):
            values.fill_(0.5)
    [picture] = pictures((50, 100))
    # Training boxes are shares of the padded frame, which here is twice as high as the picture.
    for name, settings, frame in ("fixed", FIXED, (50, 100)), ("guide", BY_THE_GUIDE, (100, 100)):
        processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
        found = HubDetector.named(saved(network, processor, tmp_path / name)[2])(picture)
        [own] = processor.post_process_object_detection(on_cpu(network, processor, picture), 0.05, [frame])
        rows, boxes = found.candidates.rows, found.xyxy[found.candidates.owner]
        assert len(own["scores"]) > 2
        for score, label, box in zip(
            *(own[key].numpy() for key in ("scores", "labels", "boxes")), strict=True
        ):
            same = (rows.label == label) & np.isclose(rows.score, score, atol=1e-3)
            assert np.abs(boxes[same] - box.clip(0, [100, 50, 100, 50])).max(axis=1).min() < 0.1


def test_a_padded_network_that_gives_its_training_boxes_finds_the_objects(detr, tmp_path, monkeypatch):
    processor, [picture] = transformers.DetrImageProcessorPil(**BY_THE_GUIDE), pictures((120, 50))
    annotations = {"image_id": 0, "annotations": [{"bbox": [10, 20, 30, 90], "category_id": 0, "area": 1}]}
    [taught] = processor(picture, annotations=annotations)["labels"]
    answer = [np.array([[9.0, 0, 0, 0]]), taught["boxes"]]
    monkeypatch.setattr(hub.HubModel, "run", lambda *_: [answer])
    found = HubDetector.named(saved(detr[0], processor, tmp_path)[2])(picture)
    assert pairwise_iou(found.xyxy, np.array([[10.0, 20, 40, 110]])) > 0.99


def test_independent_classes_keep_their_scores():
    chance = np.array([[0.7, 0.01, 0.01, 0.99], [0.9, 0.6, 0.8, 0.01]])
    detector = HubDetector(None, ("car", "truck"), np.array([0, 1, 0, -1]))
    found = detector._objects(np.log(chance / (1 - chance)), np.full((2, 4), 0.5), (10, 10))
    np.testing.assert_allclose(found.candidates.rows.score, [0.9, 0.6, 0.7])


def test_tokens_keep_their_places(dino):
    network, processor, folder = dino
    [picture] = pictures((64, 64))
    [view] = HubFeatures(hub.HubModel.pinned(folder)).views([picture])
    expected = on_cpu(network, processor, picture).last_hidden_state[0, 1:].reshape(16, 16, -1).numpy()
    np.testing.assert_allclose(view.tokens[:24].transpose(1, 2, 0), expected, atol=0.01)
    # A model of format 1 projects the last layer alone.
    [old] = HubFeatures(hub.HubModel.pinned(folder), np.eye(2, 25, dtype=np.float32)).views([picture])
    np.testing.assert_array_equal(old.tokens, view.tokens[:2])
    assert len(view.tokens) == 3 * 24


def test_a_result_does_not_depend_on_the_batch(detr, dino):
    batch = pictures(*[(64, 96), (50, 50), (64, 96)] * 6)
    for run in (HubDetector.named(detr[2]).detect, HubFeatures(hub.HubModel.pinned(dino[2])).views):
        assert_same(run(batch), [run([picture])[0] for picture in batch])


def test_unusable_networks_are_refused(dino, tmp_path):
    for folder in (str(tmp_path), dino[2]):
        with pytest.raises(InputError, match="cannot load the network"):
            HubDetector.named(folder)(*pictures((64, 64)))

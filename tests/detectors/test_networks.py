"""Small random networks of the real architectures, on the GPU if there is one, beside the CPU's answers."""

import numpy as np
import pytest

from ctxdask.detectors import hub
from ctxdask.detectors.pretrained import HubDetector, HubFeatures
from ctxdask.errors import InputError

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


def test_tokens_keep_their_places(dino):
    network, processor, folder = dino
    [picture] = pictures((64, 64))
    [view] = HubFeatures(hub.HubModel.pinned(folder)).views([picture])
    expected = on_cpu(network, processor, picture).last_hidden_state[0, 1:].reshape(16, 16, -1).numpy()
    np.testing.assert_allclose(view.tokens.transpose(1, 2, 0), expected, atol=0.01)


def test_a_result_does_not_depend_on_the_batch(detr, dino):
    batch = pictures(*[(64, 96), (50, 50), (64, 96)] * 6)
    for run in (HubDetector.named(detr[2]).detect, HubFeatures(hub.HubModel.pinned(dino[2])).views):
        assert_same(run(batch), [run([picture])[0] for picture in batch])


def test_unusable_networks_are_refused(dino, tmp_path):
    for folder in (str(tmp_path), dino[2]):
        with pytest.raises(InputError, match="cannot load the network"):
            HubDetector.named(folder)(*pictures((64, 64)))

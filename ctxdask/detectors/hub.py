"""Networks from the Hugging Face hub or a folder: loaded once a process, on a GPU where there is one."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ctxdask.arrays import Floats, Pixels
from ctxdask.errors import InputError

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_FEATURES = "facebook/dinov2-small"
GPU_BATCH = 8

Inputs = dict[str, Floats]
"""A network's arguments for a batch of one picture."""

_TIMM_RESNETS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_TIMM_NAMES = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{
        rf"model\.layer{stage + 1}\.(\d+)\.{old}\.": rf"model.encoder.stages.{stage}.layers.\1.{new}."
        for stage in range(4)
        for old, new in [
            *((f"conv{step + 1}", f"layer.{step}.convolution") for step in range(3)),
            *((f"bn{step + 1}", f"layer.{step}.normalization") for step in range(3)),
            (r"downsample\.0", "shortcut.convolution"),
            (r"downsample\.1", "shortcut.normalization"),
        ]
    },
}
_in_use = threading.RLock()


@dataclass(frozen=True)
class HubModel:
    """What a saved model holds in place of the network's weights."""

    name: str
    revision: str | None
    """The commit; None for a folder."""

    @staticmethod
    def pinned(name: str) -> HubModel:
        if os.path.isdir(name):
            return HubModel(os.path.abspath(name), None)
        with _loading(name):
            from huggingface_hub import hf_hub_download

            # The cache keeps each file in a folder named after its commit.
            return HubModel(name, Path(hf_hub_download(name, "config.json")).parent.name)

    def config(self) -> Any:
        with _loading(self.name) as transformers:
            return transformers.AutoConfig.from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False
            )

    def patch_size(self) -> int:
        with _in_use:
            return int(_network(self, "AutoModel").config.patch_size)

    def processor(self) -> Any:
        with _in_use:
            return _processor(self)

    def inputs(self, picture: Pixels, **settings: Any) -> Inputs:
        """What the network's own image processor makes of a picture, with `settings` in place of its own."""
        made = self.processor()(Image.fromarray(picture), **settings)
        inputs = {name: np.stack(values) for name, values in made.items()}
        # A mask that hides nothing would only slow the attention down.
        return {name: values for name, values in inputs.items() if name != "pixel_mask" or not values.all()}

    def run(self, task: str, inputs: Sequence[Inputs], outputs: Sequence[str]) -> list[list[Floats]]:
        """The named outputs for each picture's inputs. `task` names an auto class."""
        results: dict[int, list[Floats]] = {}
        shapes = [one["pixel_values"].shape for one in inputs]
        with _in_use:
            network = _network(self, task)
            # Batches are all of one size and are never padded to a common shape, so that a picture's
            # result does not depend on its batch. On one core a batch gains nothing.
            batch = GPU_BATCH if network.device.type == "cuda" else 1
            for shape in dict.fromkeys(shapes):
                alike = [place for place, own in enumerate(shapes) if own == shape]
                for start in range(0, len(alike), batch):
                    places = alike[start : start + batch]
                    values = _forward(network, [inputs[place] for place in np.resize(places, batch)], outputs)
                    results |= {place: [value[row] for value in values] for row, place in enumerate(places)}
        return [results[place] for place in range(len(inputs))]


def _forward(network: Any, inputs: Sequence[Inputs], outputs: Sequence[str]) -> list[Floats]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            arguments = {
                name: torch.from_numpy(np.concatenate([one[name] for one in inputs])).to(network.device)
                for name in inputs[0]
            }
            result = network(**arguments, output_hidden_states="hidden_states" in outputs)
            tensors = (
                torch.stack(one, 1) if isinstance(one, tuple) else one for one in map(result.get, outputs)
            )
            return [one.float().cpu().numpy() for one in tensors]
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(
            "the pretrained detectors need torch and transformers: install ctxdask's extra `pretrained`"
        )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then faults in its large maps by huge pages.
    import transformers

    # Missing weights are checked for here; the rest of the loader's report would only alarm.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"cannot load the network {name}: {str(error).strip().splitlines()[0]}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


@cache
def _processor(model: HubModel) -> Any:
    with _loading(model.name):
        # The top-level name is a stub that asks for torchvision, which the Pillow backend does not need.
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        return AutoImageProcessor.from_pretrained(
            model.name, revision=model.revision, backend="pil", trust_remote_code=False
        )


@cache
def _network(model: HubModel, task: str) -> Any:
    config, renamed = model.config(), None
    with _loading(model.name) as transformers:
        import torch

        depths = _TIMM_RESNETS.get(getattr(getattr(config, "backbone_config", None), "backbone", ""))
        if depths and config.model_type == "detr" and not config.dilation:
            # The same ResNet as transformers' own, under other names; timm would bring in torchvision.
            config.backbone_config = transformers.ResNetConfig(depths=depths, out_features=["stage4"])
            renamed = _TIMM_NAMES
        network, report = getattr(transformers, task).from_pretrained(
            model.name,
            revision=model.revision,
            config=config,
            key_mapping=renamed,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if report["missing_keys"]:
            raise ValueError(
                f"it lacks weights that {type(network).__name__} needs, such as {min(report['missing_keys'])}"
            )
    network.eval().requires_grad_(False)
    if torch.cuda.is_available():
        return network.to("cuda")
    if torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available():
        from ctxdask.detectors.resnet import fuse, has_bfloat16

        # Only for the default networks is it known that bfloat16 costs no accuracy.
        if model.name == DEFAULT_FEATURES and has_bfloat16():
            return network.to(torch.bfloat16)
        fuse(network, torch.bfloat16 if model.name == DEFAULT_DETECTOR and has_bfloat16() else torch.float32)
    return network

"""transformers' ResNet rewritten for a CPU: the same function in fewer operations and passes over memory.

Batch norms are folded into the convolutions, oneDNN adds the shortcut and rectifies as it writes, and
3 x 3 convolutions use Winograd's F(4 x 4, 3 x 3) (Lavin and Gray 2016), which multiplies a quarter as often.
In bfloat16 they do not, since its transforms would magnify the rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from transformers.models.resnet.modeling_resnet import ResNetBackbone, ResNetBottleNeckLayer, ResNetConvLayer

TILES_AT_ONCE = 256
"""So few that their transforms stay in the processor's cache."""

_POINTS = torch.tensor([0, 1, -1, 2, -2], dtype=torch.float64)


def _at_points(terms: int) -> Tensor:
    """Evaluates a polynomial at the five points and at infinity."""
    return torch.vstack([torch.vander(_POINTS, terms, increasing=True), torch.eye(terms)[-1]])


_OF_FILTER, _OF_INPUT, _OF_OUTPUT = (
    torch.kron(matrix.contiguous(), matrix.contiguous()).float()
    for matrix in (_at_points(3), _at_points(6).inverse().T, _at_points(4).T)
)


def has_bfloat16() -> bool:
    """Whether the processor multiplies in bfloat16 itself. Emulating it is slower than float32."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def fuse(module: torch.nn.Module, dtype: torch.dtype = torch.float32) -> None:
    """Replace each ResNet layer's `forward`. The module can then only infer, a picture at a time.

    A backbone of bottleneck layers may work in another `dtype`. Its outputs are float32 again.
    """
    convolution = partial(_Convolution, dtype=dtype)
    if isinstance(module, ResNetBackbone):
        module.register_forward_hook(_in_float32)
    if isinstance(module, ResNetBottleNeckLayer) and isinstance(module.activation, torch.nn.ReLU):
        first, second, last = map(convolution, module.layer)
        shortcut = None if isinstance(module.shortcut, torch.nn.Identity) else convolution(module.shortcut)
        middle: Callable[[Tensor], Tensor] = second
        if second.stride == (1, 1) and dtype == torch.float32:
            filters = torch.einsum("tk,oik->tio", _OF_FILTER, second.weight.flatten(2)).contiguous()
            middle = partial(_winograd, filters, second.bias)
        module.forward = partial(_bottleneck, first, middle, last, shortcut)
    elif isinstance(module, ResNetConvLayer) and isinstance(module.activation, torch.nn.ReLU):
        module.forward = convolution(module)
    else:
        for child in module.children():
            fuse(child, dtype)


def _in_float32(_backbone: Any, _inputs: Any, output: Any) -> None:
    output.feature_maps = tuple(maps.float() for maps in output.feature_maps)


def _bottleneck(
    first: _Convolution,
    middle: Callable[[Tensor], Tensor],
    last: _Convolution,
    shortcut: _Convolution | None,
    maps: Tensor,
) -> Tensor:
    # Only a stage's first layer gets maps that the backbone also returns, and that one has a shortcut.
    return last.added_to(shortcut(maps, "none") if shortcut else maps, middle(first(maps)))


class _Convolution:
    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        convolution, norm = layer.convolution, layer.normalization
        scale = norm.weight * (norm.running_var + getattr(norm, "eps", 1e-5)).rsqrt()
        self.weight = (convolution.weight * scale[:, None, None, None]).to(dtype)
        self.stride = convolution.stride
        geometry = convolution.padding, convolution.stride, convolution.dilation, 1
        self.bias = (norm.bias - norm.running_mean * scale).to(dtype)
        pack = partial(torch.ops.mkldnn._reorder_convolution_weight, self.weight, *geometry)
        # oneDNN's best layout for the weights depends on the maps' shape.
        self._arguments = lru_cache(maxsize=1)(lambda shape: (pack(shape), self.bias, *geometry))

    def __call__(self, maps: Tensor, activation: str = "relu") -> Any:
        maps = maps.to(self.weight.dtype).contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise(maps, *self._arguments(maps.shape), activation, [], "")

    def added_to(self, total: Tensor, maps: Tensor) -> Any:
        """Overwrites `total` with the rectified sum."""
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            total, maps, *self._arguments(maps.shape), "add", None, "relu", [], ""
        )


def _winograd(filters: Tensor, bias: Tensor, maps: Tensor) -> Tensor:
    """A rectified 3 x 3 convolution, by tiles of 6 x 6 cells that each give 4 x 4."""
    _, channels, height, width = maps.shape
    padded = torch.nn.functional.pad(maps[0].permute(1, 2, 0), (0, 0, 1, 4, 1, 4))
    tiles = padded.unfold(0, 6, 4).unfold(1, 6, 4)
    rows, columns = tiles.shape[:2]
    whole, band = maps.new_empty(rows, 4, columns, 4, len(bias)), max(TILES_AT_ONCE // columns, 1)
    for some, out in zip(tiles.split(band), whole.split(band), strict=True):
        spectra = (_OF_INPUT @ some.permute(3, 4, 0, 1, 2).reshape(36, -1)).view(36, -1, channels)
        outputs = (_OF_OUTPUT @ (spectra @ filters).view(36, -1)).view(4, 4, len(some), columns, -1)
        torch.add(outputs.permute(2, 0, 3, 1, 4), bias, out=out)
    return whole.view(1, 4 * rows, 4 * columns, -1)[:, :height, :width].relu().permute(0, 3, 1, 2)

"""Fitting upstream's layers to a precision and a device."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

log = logging.getLogger(__name__)


class FusedAttention(nn.Module):
    """The projections of an upstream attention layer around PyTorch's fused kernel."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, context: Tensor | None = None, attn_bias: Any = None) -> Tensor:
        keys_and_values = self.layer.to_kv(x if context is None else context).chunk(2, -1)
        query, key, value = (
            part.unflatten(-1, (self.layer.heads, -1)).transpose(1, 2)
            for part in (self.layer.to_q(x), *keys_and_values)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, attn_bias)
        return self.layer.to_out(mixed.transpose(1, 2).flatten(2))


class FusedMlp(nn.Module):
    """An upstream MLP whose GELU is applied by the product before it, as cuBLAS can."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.fc1, self.fc2 = layer.fc1, layer.fc2

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.fc1.weight, self.fc1.bias
        rows = x.flatten(0, -2).to(weight.dtype)
        hidden = torch._addmm_activation(bias, rows, weight.T, use_gelu=True)
        return self.fc2(hidden).view(x.shape)


def align(model: Any) -> None:
    """Give the two large products inputs of zeros, since a GPU's fast kernels want multiples of 8.

    A template's 49 rows become 56, and the transformer's 1,110 inputs become 1,112.
    """
    for layer, groups in ((model.corr_mlp.fc1, 49), (model.updateformer.input_transform, 1)):
        weight = layer.weight.detach().unflatten(1, (groups, -1))
        layer.weight = nn.Parameter(functional.pad(weight, (0, -weight.shape[2] % 8)).flatten(1))
        layer.in_features = layer.weight.shape[1]


def adapt(model: Any, device: torch.device, dtype: torch.dtype) -> None:
    """Move `model` to `device`, and swap in the layers that are quickest there for `dtype`."""
    halved, on_cpu = dtype == torch.bfloat16, device.type == "cpu"
    if halved and not has_native_bf16(device):
        log.warning("%s has no bf16 arithmetic: tracker.precision=fp32 will be faster.", device)
    model.to(device)
    heads = (model.updateformer.flow_head, model.updateformer.vis_conf_head)
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if hasattr(layer, "to_kv"):
                if not (halved and on_cpu):  # there, plain products are quicker
                    setattr(parent, name, FusedAttention(layer))
            elif halved and on_cpu and isinstance(layer, nn.InstanceNorm2d):
                # The same function, but with a kernel for channels-last memory.
                channels = layer.num_features
                setattr(parent, name, nn.GroupNorm(channels, channels, layer.eps, affine=False))
            elif halved and on_cpu and isinstance(layer, nn.GELU):
                # Several times quicker on a CPU than the tanh form, and within 0.0005 of it.
                setattr(parent, name, nn.GELU())
            elif halved and not on_cpu and name == "mlp":
                setattr(parent, name, FusedMlp(layer.to(dtype)))
            elif isinstance(layer, nn.Linear) and layer not in heads:
                layer.to(dtype)
    if halved:
        model.fnet.to(dtype, memory_format=torch.channels_last)
    if not on_cpu:
        align(model)


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return torch.cpu._is_avx512_bf16_supported()
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@contextmanager
def full_fp32() -> Iterator[None]:
    """Keep fp32 from being rounded to TF32, as cuDNN does unasked and training code may ask."""
    try:
        matmul, convolution = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    except RuntimeError:  # the caller has set each backend's precision, which must not be mixed in
        matmul = None
    if matmul is None:
        yield
        return
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = convolution

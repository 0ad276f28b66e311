"""Moving data between the host and another device, where each transfer costs far more than its size."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tianshou_marl.spec import map_leaves

# Bytes. Every dtype can be viewed at a multiple of this, and vector loads stay aligned.
_ALIGNMENT = 16


def as_tensors(tree: Any, device: torch.device) -> Any:
    """A tree of arrays or tensors as tensors on ``device``, in one transfer. Only the CPU keeps float64."""
    if device.type == "cpu":
        return map_leaves(lambda leaf: torch.as_tensor(leaf, device=device), tree)
    tree = map_leaves(lambda leaf: _narrowed(torch.as_tensor(leaf)), tree)
    return _moved(tree, device, lambda leaf: leaf.is_cpu and not leaf.requires_grad)


def to_host(tree: Any) -> Any:
    """A tree of tensors on the CPU, in one transfer."""
    return _moved(tree, torch.device("cpu"), lambda leaf: not (leaf.is_cpu or leaf.requires_grad))


def to_array(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)


def _narrowed(values: Tensor) -> Tensor:
    return values.float() if values.dtype is torch.float64 else values  # Apple's GPUs have no float64.


def _moved(tree: Any, device: torch.device, is_bundled: Callable[[Tensor], bool]) -> Any:
    """Some leaves travel together as bytes, and any others alone."""
    parts: list[Tensor] = []

    def pack(leaf: Tensor) -> None:
        if is_bundled(leaf):
            flat = leaf.reshape(-1)
            # An axis of one element counts as contiguous at any stride, which a view as bytes refuses.
            flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
            parts.extend(
                [flat.view(torch.uint8), flat.new_empty(-flat.nbytes % _ALIGNMENT, dtype=torch.uint8)]
            )

    map_leaves(pack, tree)
    arrived = iter(torch.cat(parts).to(device).split([len(each) for each in parts])[::2] if parts else ())
    return map_leaves(
        lambda leaf: next(arrived).view(leaf.dtype).view(leaf.shape) if is_bundled(leaf) else leaf.to(device),
        tree,
    )


def constant(values: np.ndarray, device: torch.device) -> Tensor:
    """An index or a mask as a tensor that nobody may change. Recent ones are not sent again."""
    if device.type == "cpu":
        return torch.from_numpy(values)
    return _sent(values.tobytes(), values.dtype, values.shape, device)


@lru_cache(maxsize=64)
def _sent(data: bytes, dtype: np.dtype, shape: tuple[int, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # A later caller may need it in a backward pass.
        return torch.from_numpy(np.frombuffer(data, dtype).reshape(shape).copy()).to(device)


def of_agents(values: Tensor, slots: list[int]) -> Tensor:
    """``values[:, slots]``, with no index to send if the slots are adjacent."""
    if slots == list(range(slots[0], slots[-1] + 1)):
        return values[:, slots[0] : slots[-1] + 1]
    return values.index_select(1, constant(np.array(slots, np.int64), values.device))

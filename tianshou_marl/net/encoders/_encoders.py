"""Encoders: from the fields of an observation or of the global state to one feature vector."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from tianshou_marl.errors import BadValueError
from tianshou_marl.net.encoders._layers import ConvNet, EntityAttention
from tianshou_marl.net.encoders._standardize import Standardizer
from tianshou_marl.spec import Field

EncoderChoice = str | nn.Module | Mapping[str, str | nn.Module] | None

_NAME_BY_KIND = {"vector": "mlp", "image": "cnn", "entities": "attention"}
_SCALING_NAMES = ("standardized", "pairwise")
_AXES_BY_KIND = {"image": 3, "entities": 2}
_CHUNK_BYTES = 128 * 2**20


class Encoder(nn.Module):
    """Maps ``[..., *field.shape]`` to float32 ``[..., output_size]``, for any leading axes.

    With several fields it takes a mapping from each field's name to such a tensor.
    """

    output_size: int


def make_encoder(fields: tuple[Field, ...], encoder: EncoderChoice = None) -> Encoder:
    """Build the encoder of ``spec.obs`` or ``spec.state``.

    To limit memory, the CNN, attention and your own module take a large batch in pieces of about 128 MiB of
    activations, and recompute each in the backward pass. A module with batch normalisation is never split.

    The scaling encoders take their moments from the first 20 training batches and every tenth one after
    that, and clip their results to ±10. To each variance they add a tenth of the mean variance, or at most
    0.1, so that an entry that has been constant does not explode when it first moves.

    Args:
        fields: ``spec.obs`` or ``spec.state``.
        encoder: ``None`` picks by each field's kind. ``"mlp"``, ``"cnn"`` or ``"attention"``
            applies to every field, and ``"standardized"`` or ``"pairwise"`` to every vector. A module
            gets float32 batches ``[M, *field.shape]`` (a dict of them if there are several fields), with
            ``uint8`` images scaled to [0, 1], and returns ``[M, width]``; it is used, not copied. A dict
            gives a name or a module for some fields.

    Returns:
        A module from the fields, with any leading axes, to ``output_size`` features.
    """
    if isinstance(encoder, nn.Module):
        return _wrap(fields, encoder)
    names = [field.name for field in fields]
    choices = encoder if isinstance(encoder, Mapping) else dict.fromkeys(names, encoder)
    if unknown := [name for name in choices if name not in names]:
        raise BadValueError(f"encoder names the fields {unknown}, which do not exist. Choose from {names}.")
    parts = [_encode_field(field, choices.get(field.name)) for field in fields]
    return parts[0] if len(parts) == 1 else _JoinedEncoder(names, parts)


class FlatEncoder(Encoder):
    """Flattens and casts. It has no parameters: the MLP is the network that follows it."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.field = field
        self.output_size = math.prod(field.shape)

    def forward(self, x: Tensor) -> Tensor:
        leading = leading_axes(x, self.field)
        if len(self.field.shape) != 1:
            x = x.reshape(*leading, math.prod(self.field.shape))
        return _as_float(x, self.field)


class StandardizedEncoder(FlatEncoder):
    """A vector on the scale of its running moments. ``pairs`` adds the distances between its entries."""

    def __init__(self, field: Field, *, pairs: bool) -> None:
        super().__init__(field)
        self.standardizer = Standardizer(self.output_size, pairs=pairs)
        self.output_size = self.standardizer.output_size

    def forward(self, x: Tensor) -> Tensor:
        return self.standardizer(super().forward(x))


def state_encoder_like(encoder: EncoderChoice) -> EncoderChoice:
    """For a network that reads the state and is given no encoder: it scales and pools as the agents do."""
    by_name = {"entities": "entities", **dict.fromkeys(_SCALING_NAMES, "standardized")}
    return by_name.get(encoder) if isinstance(encoder, str) else None


class _JoinedEncoder(Encoder):
    """One encoder per field, side by side."""

    def __init__(self, names: Sequence[str], parts: Sequence[Encoder]) -> None:
        super().__init__()
        self.names = tuple(names)
        self.parts = nn.ModuleList(parts)  # A ModuleDict would refuse names such as "a.b" and "keys".
        self.output_size = sum(part.output_size for part in parts)

    def forward(self, x: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([part(x[name]) for name, part in zip(self.names, self.parts, strict=True)], dim=-1)


class _ModuleEncoder(Encoder):
    """Runs a module over rows, at most ``chunk_rows`` at a time (``None``: all at once).

    ``item_axes`` says how many of a lone field's last axes make one row. The axes before them, which
    are the agents of a joined state, are encoded one by one and laid side by side.
    """

    def __init__(self, fields: tuple[Field, ...], module: nn.Module, item_axes: int | None = None) -> None:
        super().__init__()
        self.fields, self.module = fields, module
        self.items = (
            fields if item_axes is None else (replace(fields[0], shape=fields[0].shape[-item_axes:]),)
        )
        width, row_bytes = self._dry_run()
        self.output_size = width * (1 if item_axes is None else math.prod(fields[0].shape[:-item_axes]))
        # Batch normalisation mixes rows, so chunks would change its result.
        mixes_rows = any(isinstance(layer, _BatchNorm) for layer in module.modules())
        self.chunk_rows = None if mixes_rows else max(1, _CHUNK_BYTES // row_bytes)

    def forward(self, x: Any) -> Tensor:
        arrays = [x] if len(self.fields) == 1 else [x[field.name] for field in self.fields]
        leading, *_ = map(leading_axes, arrays, self.fields)
        rows = [array.reshape(-1, *item.shape) for array, item in zip(arrays, self.items, strict=True)]
        if self.chunk_rows is None or rows[0].shape[0] <= self.chunk_rows:
            features = self._encode(*rows)
        else:
            # A checkpoint keeps only its input, still uint8, and recomputes the rest in the backward pass.
            chunks = zip(*(array.split(self.chunk_rows) for array in rows), strict=True)
            features = torch.cat([checkpoint(self._encode, *chunk, use_reentrant=False) for chunk in chunks])
        return features.reshape(*leading, self.output_size)

    def _encode(self, *rows: Tensor) -> Tensor:
        batch = {item.name: _as_float(array, item) for array, item in zip(rows, self.items, strict=True)}
        return self.module(batch if len(batch) > 1 else batch[self.items[0].name])

    def _dry_run(self) -> tuple[int, int]:
        """The module's output width, and the bytes that it holds per row for the backward pass."""
        count = 2
        device = next((weight.device for weight in self.module.parameters()), None)
        rows = [torch.zeros(count, *item.shape, device=device) for item in self.items]
        given = " and ".join(f"{item.name!r} as float32 {[count, *item.shape]}" for item in self.items)
        saved: list[Tensor] = []
        modes = {layer: layer.training for layer in self.module.modules()}
        self.module.eval()  # Leaves running statistics and the random stream as they are.
        try:
            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x):
                features = self._encode(*rows)
        except Exception as error:
            raise BadValueError(
                f"The encoder {type(self.module).__name__} failed on a batch of {given}"
                f"{', in a dict' if len(rows) > 1 else ''}: {error}. Give a module that takes such a batch."
            ) from error
        finally:
            for layer, training in modes.items():
                layer.training = training
        if not isinstance(features, Tensor) or features.shape[:1] != (count,):
            got = list(features.shape) if isinstance(features, Tensor) else f"a {type(features).__name__}"
            raise BadValueError(
                f"The encoder {type(self.module).__name__} returned {got} for a batch of {given}. "
                f"Return one tensor [{count}, width], with a row for each row of the batch."
            )
        storages = [tensor.untyped_storage() for tensor in saved]
        weights = {weight.untyped_storage().data_ptr() for weight in self.module.parameters()}
        held = {each.data_ptr(): each.nbytes() for each in storages if each.data_ptr() not in weights}
        input_bytes = sum(array.nbytes for array in rows)  # A frozen module saves nothing, but still casts.
        return features.numel() // count, max(sum(held.values()), input_bytes) // count


def _wrap(fields: tuple[Field, ...], module: nn.Module) -> Encoder:
    if isinstance(module, Encoder):
        return module
    return _ModuleEncoder(fields, module, _AXES_BY_KIND.get(fields[0].kind) if len(fields) == 1 else None)


def _encode_field(field: Field, choice: str | nn.Module | None) -> Encoder:
    if isinstance(choice, nn.Module):
        return _wrap((field,), choice)
    if choice in _SCALING_NAMES and field.kind == "vector":
        return StandardizedEncoder(field, pairs=choice == "pairwise")
    name = _NAME_BY_KIND[field.kind] if choice in (None, *_SCALING_NAMES) else choice
    if name == "mlp":
        return FlatEncoder(field)
    if name == "cnn":
        _require_fit(field, name, "image", "height, width and channels")
        return _ModuleEncoder((field,), ConvNet(field.shape[-3:], field.channels_first), item_axes=3)
    if name == "attention":
        _require_fit(field, name, "entities", "rows by features")
        return _ModuleEncoder((field,), EntityAttention(field.shape[-1]), item_axes=2)
    known = [*_NAME_BY_KIND.values(), *_SCALING_NAMES]
    raise BadValueError(
        f"Unknown encoder {name!r}. Use one of {known} or an nn.Module instance, or 'entities' for all "
        "fields at once."
    )


def _require_fit(field: Field, name: str, kind: str, axes: str) -> None:
    if field.kind not in (kind, "vector") or len(field.shape) < _AXES_BY_KIND[kind]:
        raise BadValueError(
            f"The {name!r} encoder needs {axes}, but {field.name!r} is of kind {field.kind!r} with shape "
            f"{field.shape}. Use {_NAME_BY_KIND[field.kind]!r} for it, or name only the fields that "
            f"suit: encoder={{field name: {name!r}}}."
        )


def leading_axes(x: Tensor, field: Field) -> tuple[int, ...]:
    split = x.ndim - len(field.shape)
    if split < 0 or x.shape[split:] != field.shape:
        raise BadValueError(
            f"{field.name!r} has shape {tuple(x.shape)}, but its encoder was built for a shape ending in "
            f"{field.shape}. Build the network from this environment's team_spec."
        )
    return x.shape[:split]


def _as_float(x: Tensor, field: Field) -> Tensor:
    return x.float() / 255 if field.kind == "image" and field.dtype == "uint8" else x.float()

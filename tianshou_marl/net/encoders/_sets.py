"""Reading units as sets, with weights that fit any number of them."""

from typing import Any

import torch
from torch import Tensor, nn

from tianshou_marl.errors import BadValueError
from tianshou_marl.net import kernels
from tianshou_marl.net.encoders._encoders import Encoder, EncoderChoice, leading_axes, make_encoder
from tianshou_marl.net.encoders._standardize import LIMIT, Standardizer
from tianshou_marl.net.kernels import is_stock, kernels_allowed, kernels_take
from tianshou_marl.spec import EntitySet, Field, TeamSpec, joined_fields, length_of, plain_entries, sets_in

#: The width of a unit's embedding.
UNIT_SIZE = 32


def reads_sets(encoder: EncoderChoice) -> bool:
    return isinstance(encoder, str) and encoder == "entities"


def pooled(embedded: Tensor, present: Tensor) -> Tensor:
    """The mean and maximum over the present ones among [..., units, W], and the log of 1 + their number.

    Embeddings are never negative, and those of absent units are zero. ``present`` is [..., units, 1].
    """
    count, total = present.sum(-2), embedded.sum(-2)
    largest = embedded.amax(-2) if embedded.shape[-2] else total
    return torch.cat([total / count.clamp(min=1), largest, count.log1p()], dim=-1)


class UnitRows(nn.Module):
    """One set's rows [..., count, width + 1]: standardised by the units present, with a flag for those."""

    def __init__(self, fields: tuple[Field, ...], units: EntitySet) -> None:
        super().__init__()
        self.fields, self.units = fields, units
        self.field = next(field for field in fields if field.name == units.field)
        self.standardizer = Standardizer(units.width, pairs=False)

    def forward(self, x: Any) -> Tensor:
        rows = self._rows(x)
        present = rows.abs().sum(-1, keepdim=True).sign()
        with torch.no_grad():
            scaled = self.standardizer(rows)
        self._observe(x, present)
        return torch.cat([scaled * present, present], dim=-1)

    def embed(self, x: Any, layer: Any) -> tuple[Tensor, Tensor, Tensor]:
        """The units' embeddings [..., count, W], which are present [..., count, 1], and those `pooled`."""
        views, scales = _flat(x, self.fields, self.field), self.standardizer
        is_plain = (
            kernels_allowed() and is_stock(layer, nn.Linear, has_bias=False) and not views.requires_grad
        )
        if is_plain and kernels_take((views, layer.weight, scales.scale)):
            given = layer.weight, views, self.units, scales.centre, scales.scale, LIMIT
            rows, embedded, features = kernels.EmbedUnits.apply(*given)
            self._observe(x, rows[..., -1:])
            return embedded, rows[..., -1:], features
        rows = self(x)
        embedded, present = layer(rows).relu(), rows[..., -1:]
        return embedded, present, pooled(embedded, present)

    def _rows(self, x: Any) -> Tensor:
        units = self.units
        return _flat(x, self.fields, self.field)[..., units.entries].unflatten(-1, (units.count, units.width))

    def _observe(self, x: Any, present: Tensor) -> None:
        if self.training and torch.is_grad_enabled():
            self.standardizer.observe(self._rows(x).detach()[present.squeeze(-1) > 0])


class SetEncoder(Encoder):
    """What lies outside the sets, standardised, beside the pooled embeddings of each set's units."""

    def __init__(self, fields: tuple[Field, ...], declared: tuple[EntitySet, ...]) -> None:
        super().__init__()
        sets = sets_in(fields, declared)
        self.fields, self.sets = fields, [each for each in sets if each.read]
        self.rows: Any = nn.ModuleList(UnitRows(fields, each) for each in self.sets)
        # The flag of presence stands in for a bias, so that an absent unit's embedding is zero.
        self.layers = nn.ModuleList(nn.Linear(each.width + 1, UNIT_SIZE, bias=False) for each in self.sets)
        self.plain = [(f, span) for f in fields if f.kind != "image" for span in plain_entries(f, sets)]
        size = length_of([span for _, span in self.plain])
        self.standardizer = Standardizer(size, pairs=False) if size else None
        self.images = [field for field in fields if field.kind == "image"]
        self.convolutions = nn.ModuleList(make_encoder((field,)) for field in self.images)
        sizes: list[Any] = [each.output_size for each in self.convolutions]
        self.output_size = size + sum(sizes) + len(self.sets) * (2 * UNIT_SIZE + 1)

    def forward(self, x: Any) -> Tensor:
        return self.with_units(x)[0]

    def with_units(self, x: Any) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Also each set's embeddings [..., count, W], and which of them are present [..., count, 1]."""
        sets = [rows.embed(x, layer) for rows, layer in zip(self.rows, self.layers, strict=True)]
        units, parts = [each[:2] for each in sets], [each[2] for each in sets]
        if self.standardizer is not None:
            plain = [_flat(x, self.fields, field)[..., span] for field, span in self.plain]
            parts.append(self.standardizer(torch.cat(plain, dim=-1)))
        for field, convolution in zip(self.images, self.convolutions, strict=True):
            parts.append(convolution(x if len(self.fields) == 1 else x[field.name]))
        return torch.cat(parts, dim=-1), units


class _JoinedSetEncoder(Encoder):
    """A state that is made of the agents' observations: each is embedded as one unit, and they are pooled."""

    def __init__(self, spec: TeamSpec) -> None:
        super().__init__()
        self.spec, self.view = spec, SetEncoder(spec.obs, spec.obs_sets)
        self.layer = nn.Linear(self.view.output_size, 2 * UNIT_SIZE)
        self.output_size = 4 * UNIT_SIZE + 1

    def forward(self, x: Any) -> Tensor:
        spec, views, flags = self.spec, {}, []
        for whole, own in zip(spec.state, spec.obs, strict=True):
            by_agent = _flat(x, spec.state, whole).unflatten(-1, (spec.n_agents, -1))
            views[own.name] = by_agent.unflatten(-1, own.shape)
            flags.append((by_agent != 0).any(-1, keepdim=True))
        present = torch.stack(flags).any(0).float()
        embedded = self.layer(self.view(views if len(views) > 1 else views[spec.obs[0].name]))
        return pooled(embedded.relu() * present, present)


def _flat(x: Any, fields: tuple[Field, ...], field: Field) -> Tensor:
    array = x if len(fields) == 1 else x[field.name]
    return array.flatten(len(leading_axes(array, field))).float()


def make_set_encoder(spec: TeamSpec) -> SetEncoder:
    if not any(each.read for each in sets_in(spec.obs, spec.obs_sets)):
        raise BadValueError(
            "encoder='entities' reads sets of units, and these observations have none. Declare where they "
            "lie, as in TeamEnv(env, obs_sets={'enemies': {'start': 4, 'count': 3, 'width': 5}}) or the "
            "same in env_kwargs, which a new run does not inherit through init_from. An environment without "
            "sets needs another encoder."
        )
    return SetEncoder(spec.obs, spec.obs_sets)


def make_state_encoder(spec: TeamSpec, encoder: EncoderChoice) -> Encoder:
    """As `make_encoder`. With ``"entities"``, a state that has no sets is only standardised."""
    if not reads_sets(encoder):
        return make_encoder(spec.state, encoder)
    is_joined = spec.state == joined_fields(spec.obs, spec.n_agents) and not spec.state_only_looks_joined
    if is_joined and not spec.state_sets:
        return _JoinedSetEncoder(spec)
    return SetEncoder(spec.state, spec.state_sets)

"""Muon for weight matrices and Adam for the rest, as one optimiser."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.optim import Optimizer

from tianshou_marl.errors import check_number
from tianshou_marl.net import kernels
from tianshou_marl.net.kernels import kernels_allowed, kernels_take

# Jordan's quintic, as in torch.optim.Muon. Each pass multiplies a small singular value by the first term.
_QUINTIC, _PASSES = (3.4445, -4.7750, 2.0315), 4
# The root mean square of a usual Adam step, so that one learning rate serves both.
_ADAM_RMS = 0.2
_EPSILON = 1e-8


class MuonAdam(Optimizer):
    """An optimiser that uses Muon for weight matrices, and Adam for all other parameters.

    Muon moves a matrix about equally far in every direction of its momentum, and small networks learn from
    far fewer updates that way. Convolutions count as matrices.

    Args:
        params: the parameters, or groups of them.
        lr: the learning rate, on Adam's scale.
        weight_decay: each step shrinks all parameters but vectors by ``lr`` times this.
        momentum: the momentum of both Muon and Adam.
        beta2: how slowly Adam forgets squared gradients.
    """

    # PyTorch wraps these to hide them from its compiler, which it imports for that, in over a second.
    add_param_group = inspect.unwrap(Optimizer.add_param_group)
    zero_grad = inspect.unwrap(Optimizer.zero_grad)
    state_dict = inspect.unwrap(Optimizer.state_dict)
    load_state_dict = inspect.unwrap(Optimizer.load_state_dict)

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 4e-3,
        weight_decay: float = 0.0,
        momentum: float = 0.9,
        beta2: float = 0.99,
    ) -> None:
        check_number("lr", lr)
        check_number("weight_decay", weight_decay)
        check_number("momentum", momentum, 0, 0.9999)
        check_number("beta2", beta2, 0, 0.9999)
        super().__init__(
            params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "beta2": beta2}
        )

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            learning = [p for p in group["params"] if p.grad is not None]
            if learning and kernels_allowed() and self._fused_step(learning, group):
                continue
            if group["weight_decay"] and (decayed := [p for p in learning if p.ndim > 1]):
                torch._foreach_mul_(decayed, 1 - group["lr"] * group["weight_decay"])
            for step, is_matrix in ((self._muon, True), (self._adam, False)):
                if parameters := [p for p in learning if _is_matrix(p) == is_matrix]:
                    gradients, means = [p.grad for p in parameters], self._kept(parameters, "mean")
                    torch._foreach_lerp_(means, gradients, 1 - group["momentum"])
                    step(parameters, gradients, means, group)
        return loss

    def _fused_step(self, parameters: list[Any], group: dict[str, Any]) -> bool:
        """The same step by the kernel, unless some tensor is not laid out as that needs."""
        places = []
        for p in parameters:
            state, size, is_matrix = self.state[p], p.numel(), _is_matrix(p)
            if not state:
                state.update((name, torch.zeros_like(p)) for name in ("mean", "square")[: 2 - is_matrix])
            tensors = p, p.grad, state["mean"], state["mean" if is_matrix else "square"]
            if not kernels_take(tensors):
                return False
            for each in tensors:
                if each.is_sparse or not each.is_contiguous() or each.numel() != size:
                    return False
                places.append(each.data_ptr())
            places += size, p.shape[0] if is_matrix else 0
        kept = 1 - group["lr"] * group["weight_decay"]
        rates: list[float] = []
        for p, height in zip(parameters, places[5::6], strict=True):
            rates += kept if p.ndim > 1 else 1, _muon_size(p, group) if height else self._adam_size(p, group)
            torch.autograd.graph.increment_version(p)
        tables = np.array(places, np.int64).reshape(-1, 6), np.array(rates, np.float32).reshape(-1, 2)
        kernels.muon_adam_step(*tables, group["momentum"], 1 - group["beta2"], _EPSILON, *_QUINTIC, _PASSES)
        return True

    def _kept(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        for p in parameters:
            if name not in self.state[p]:
                self.state[p][name] = torch.zeros_like(p)
        return [self.state[p][name] for p in parameters]

    def _muon(self, parameters: list[Tensor], gradients: Any, means: Any, group: dict[str, Any]) -> None:
        ahead = torch._foreach_lerp(gradients, means, group["momentum"])  # Nesterov's
        # With the floor, steps fade once gradients stop coming.
        torch._foreach_div_(ahead, torch._foreach_clamp_min(torch._foreach_norm(ahead), _EPSILON))
        steps = [each.reshape(p.shape) for p, each in zip(parameters, _orthogonalized(ahead), strict=True)]
        torch._foreach_sub_(parameters, torch._foreach_mul(steps, [_muon_size(p, group) for p in parameters]))

    def _adam_size(self, parameter: Tensor, group: dict[str, Any]) -> float:
        """Count a step, and give its size with the bias of the two means taken out."""
        state = self.state[parameter]
        count = state["count"] = state.get("count", 0) + 1
        return group["lr"] * math.sqrt(1 - group["beta2"] ** count) / (1 - group["momentum"] ** count)

    def _adam(self, parameters: list[Tensor], gradients: Any, means: Any, group: dict[str, Any]) -> None:
        squares, sizes = self._kept(parameters, "square"), [-self._adam_size(p, group) for p in parameters]
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - group["beta2"])
        roots = torch._foreach_sqrt(squares)
        torch._foreach_add_(roots, _EPSILON)
        torch._foreach_addcdiv_(parameters, means, roots, sizes)


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim in (2, 4) and 1 < parameter.shape[0] < parameter.numel()


def _muon_size(parameter: Tensor, group: dict[str, Any]) -> float:
    height = parameter.shape[0]
    return group["lr"] * _ADAM_RMS * math.sqrt(max(height, parameter.numel() // height))


def _orthogonalized(directions: Sequence[Tensor]) -> list[Tensor]:
    """Brings the singular values of matrices of norm 1 near to 1.

    On a GPU a product costs its launch, so those with the same shorter side share each one. The rows of
    zeros that make them equally tall change nothing.
    """
    a, b, c = _QUINTIC
    matrices = [each.flatten(1) for each in directions]
    tall = [each if len(each) > each.shape[1] else each.T for each in matrices]
    for width in {each.shape[1] for each in tall}:
        places = [i for i, each in enumerate(tall) if each.shape[1] == width]
        x = pad_sequence([tall[i] for i in places], batch_first=True)
        for _ in range(_PASSES):
            gram = x.mT @ x
            x = x.baddbmm(x, gram.baddbmm(gram, gram, beta=b, alpha=c), beta=a)
        for i, padded in zip(places, x, strict=True):
            tall[i] = padded[: len(tall[i])]
    return [new if len(old) > old.shape[1] else new.T for old, new in zip(matrices, tall, strict=True)]

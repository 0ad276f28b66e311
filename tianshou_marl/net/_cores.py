"""What stands between an agent's embedded input and its head.

A core maps inputs [R, n, H] to features [R, n, H] and to each sequence's last memory
[B, n, memory_size]. Both are zero for an agent that is not alive, so one that returns starts afresh.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from tianshou_marl.net._packing import Packing
from tianshou_marl.net._recurrence import scan, zero_absent
from tianshou_marl.net._stretches import living_stretches, unroll_stretches
from tianshou_marl.net.kernels import is_stock, kernels_allowed


class MLPCore(nn.Linear):
    memory_size = 0

    def __init__(self, size: int) -> None:
        super().__init__(size, size)

    def unroll(
        self, inputs: Tensor, alive: Tensor, memory: Tensor | None, packing: Packing | None
    ) -> tuple[Tensor, Tensor | None]:
        return zero_absent(self(inputs).relu(), alive), None


class _RecurrentCore(nn.RNNCellBase):
    memory_size: int

    def _advance(self, inputs: Tensor, memory: Tensor) -> Tensor:
        raise NotImplementedError

    def unroll(
        self, inputs: Tensor, alive: Tensor, memory: Tensor | None, packing: Packing | None
    ) -> tuple[Tensor, Tensor | None]:
        is_plain = not inputs.is_cpu and kernels_allowed() and is_stock(self, GRUCore, LSTMCore)
        if is_plain and packing is not None and (stretches := living_stretches(alive, packing)):
            return unroll_stretches(self, inputs, memory, stretches)

        # One split, because the backward pass of a slice per step would be quadratic in time.
        blocks = iter(inputs.split(len(inputs) if packing is None else packing.sizes.tolist()))

        def step(rows: slice, memory: Tensor | None) -> tuple[tuple[Tensor], Tensor]:
            block = next(blocks)
            if memory is None:
                memory = block.new_zeros((*block.shape[:2], self.memory_size))
            memory = self._advance(block.flatten(0, 1), memory.flatten(0, 1)).view(memory.shape)
            memory = zero_absent(memory, alive[rows])
            return (memory[..., : self.hidden_size],), memory

        (features,), memory = scan(step, memory, packing)
        return features, memory


class GRUCore(_RecurrentCore, nn.GRUCell):
    def __init__(self, size: int) -> None:
        super().__init__(size, size)
        self.memory_size = size

    def _advance(self, inputs: Tensor, memory: Tensor) -> Tensor:
        return self(inputs, memory)


class LSTMCore(_RecurrentCore, nn.LSTMCell):
    """Its memory is the hidden state followed by the cell state."""

    def __init__(self, size: int) -> None:
        super().__init__(size, size)
        self.memory_size = 2 * size

    def _advance(self, inputs: Tensor, memory: Tensor) -> Tensor:
        return torch.cat(self(inputs, memory.chunk(2, dim=-1)), dim=-1)


Core = Literal["gru", "lstm", "mlp"]
CORES: dict[str, type[GRUCore | LSTMCore | MLPCore]] = {"gru": GRUCore, "lstm": LSTMCore, "mlp": MLPCore}

"""A rollout as packed sequences: reading it, its advantages, and each agent's view of the others' steps."""

from typing import Any

import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor

from tianshou_marl.data.sequences import TeamRows, gather_sequences, whole_runs
from tianshou_marl.errors import BadValueError
from tianshou_marl.functional import gae
from tianshou_marl.net import Observation, Packing, as_tensors
from tianshou_marl.spec import map_leaves

_OF_THE_TEAM = ("global_state", "step")


def read_rollout(
    store: TeamRows,
    given: Batch,
    indices: np.ndarray,
    discount_factor: float,
    device: torch.device,
    own_rewards: bool,
) -> tuple[Batch, dict[str, Any]]:
    """The sequences, and each agent's ``log_prob``, ``reward`` and first ``memory`` as they were recorded."""
    buffer, spans = store.buffer, whole_runs(store, np.asarray(indices))
    batch = gather_sequences(store, spans, discount_factor, device)
    at_start = buffer.get(spans.first, "policy", Batch())
    if "sampled" not in at_start or not buffer.policy.sampled[batch.index].all():
        raise BadValueError(
            "The buffer holds steps that no actor-critic sampled. Collect with this policy, without "
            "random=True or greedy(), and in a hand-written loop without deterministic_eval."
        )
    # Rewards come from the given batch, which a subclass may have shaped, as it would in Tianshou.
    packing, firsts = batch.packing, np.cumsum(spans.length) - spans.length
    in_given = firsts[packing.sequence] + packing.time - packing.is_last
    recorded = {
        "shaped": given.rew[in_given].astype(np.float32),
        "log_prob": buffer.policy.log_prob[batch.index],
        "memory": at_start.get("memory_before", {}),
    }
    if own_rewards:
        recorded["reward"] = np.asarray(given.info.rewards[in_given], dtype=np.float32)
    recorded = as_tensors(recorded, device)
    batch.rew = recorded.pop("shaped")
    recorded.setdefault("reward", batch.rew.unsqueeze(-1).expand_as(batch.obs.alive))
    return batch, recorded


def advantages(
    packing: Packing, reward: Tensor, discount: Tensor, value: Tensor, trained: Tensor, gae_lambda: float
) -> Tensor:
    """`gae` for packed values [R, N]. A sequence's last row is not ``trained``, and gives its future."""
    reward_BTN, discount_BTN, value_BTN = map(packing.pad, (reward, discount, value))
    valid_BT1 = packing.pad(trained).unsqueeze(-1)
    return packing.pack(
        gae(reward_BTN, discount_BTN, value_BTN, value_BTN.roll(-1, dims=1), valid_BT1, gae_lambda)
    )


def memory_key(name: str, shift: int) -> str:
    return f"{name}_{shift}" if shift else name


def rotate(tree: Any, shift: int) -> Any:
    """Put agent i + shift's entries of [R, N, ...] tensors into slot i."""
    return map_leaves(lambda leaf: leaf.roll(-shift, dims=1) if shift else leaf, tree)


def rotate_observation(obs: Observation, shift: int) -> dict[str, Any]:
    return {key: rotate(value, 0 if key in _OF_THE_TEAM else shift) for key, value in obs.items()}

"""QMIX as it is usually written: padded episodes, one-hot inputs, and a Python loop over time.

It shares no code with the package. Its networks have the sizes of the package's defaults.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HIDDEN, HYPER, MIXING = 64, 64, 32


class Episodes(NamedTuple):
    """Padded to [episodes, steps + 1, ...], where the extra step holds the last observation."""

    obs: Tensor
    state: Tensor
    mask: Tensor
    act: Tensor
    last_act_one_hot: Tensor
    reward: Tensor
    terminated: Tensor
    filled: Tensor


class Agent(nn.Module):
    def __init__(self, inputs: int, actions: int) -> None:
        super().__init__()
        self.first, self.gru = nn.Linear(inputs, HIDDEN), nn.GRUCell(HIDDEN, HIDDEN)
        self.last = nn.Linear(HIDDEN, actions)

    def forward(self, batch: Episodes) -> Tensor:
        episodes, steps, agents = batch.act.shape
        identity, memory, utilities = torch.eye(agents).repeat(episodes, 1, 1), None, []
        for t in range(steps):
            seen = torch.cat([batch.obs[:, t], batch.last_act_one_hot[:, t], identity], dim=2)
            memory = self.gru(F.relu(self.first(seen.view(episodes * agents, -1))), memory)
            utilities.append(self.last(memory))
        return torch.stack(utilities).view(steps, episodes, agents, -1).transpose(0, 1)


class Mixer(nn.Module):
    def __init__(self, state: int, agents: int) -> None:
        super().__init__()

        def two_layers(hidden: int, outputs: int) -> nn.Module:
            return nn.Sequential(nn.Linear(state, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

        self.inner_weight, self.inner_bias = two_layers(HYPER, agents * MIXING), nn.Linear(state, MIXING)
        self.outer_weight, self.outer_bias = two_layers(HYPER, MIXING), two_layers(MIXING, 1)

    def forward(self, utilities: Tensor, state: Tensor) -> Tensor:
        rows, state = utilities.reshape(-1, 1, utilities.shape[-1]), state.flatten(0, 1)
        inner = self.inner_weight(state).abs().view(len(state), -1, MIXING)
        hidden = F.elu(torch.bmm(rows, inner) + self.inner_bias(state)[:, None])
        joint = torch.bmm(hidden, self.outer_weight(state).abs()[..., None]) + self.outer_bias(state)[:, None]
        return joint.view(utilities.shape[:2])


class PlainLearner:
    """Double Q-learning with Adam and a norm clip."""

    def __init__(self, stored: Episodes) -> None:
        agents, actions = stored.mask.shape[2:]
        self.stored = stored
        self.agent = Agent(stored.obs.shape[-1] + actions + agents, actions)
        self.mixer = Mixer(stored.state.shape[-1], agents)
        self.target_agent, self.target_mixer = copy.deepcopy((self.agent, self.mixer))
        self.parameters = [*self.agent.parameters(), *self.mixer.parameters()]
        self.optimizer = torch.optim.Adam(self.parameters)

    def update(self, batch_size: int) -> None:
        drawn = torch.randint(len(self.stored.obs), (batch_size,))
        longest = int(self.stored.filled[drawn].sum(1).max())
        batch = Episodes(*(field[drawn, : longest + 1] for field in self.stored))

        utilities = self.agent(batch)
        with torch.no_grad():
            greedy = torch.where(batch.mask, utilities, -torch.inf).max(3).indices
            later = self.target_mixer(_pick(self.target_agent(batch), greedy)[:, 1:], batch.state[:, 1:])
            target = batch.reward[:, :-1] + 0.99 * ~batch.terminated[:, :-1] * later
        joint = self.mixer(_pick(utilities, batch.act)[:, :-1], batch.state[:, :-1])
        filled = batch.filled[:, :-1]
        loss = ((joint - target) ** 2 * filled).sum() / filled.sum()

        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 10.0)
        self.optimizer.step()


def _pick(utilities: Tensor, act: Tensor) -> Tensor:
    return utilities.gather(3, act[..., None])[..., 0]

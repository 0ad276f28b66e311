"""A mixer of one's own, checked and then trained on the two-step game in a hand-written loop."""

import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from torch import nn

from tianshou_marl.env import make_env
from tianshou_marl.net import Mixer
from tianshou_marl.policy import QMIXPolicy
from tianshou_marl.testing import check_mixer


class SoftMinMixer(Mixer):
    """The team is about as good as its weakest member, by weights and a bias that depend on the state."""

    def __init__(self, spec):
        super().__init__(spec)
        self.weights = nn.Linear(self.state_size, self.n_agents)
        self.bias = nn.Linear(self.state_size, 1)

    def mix(self, q_BN, state_BS):
        weighted_BN = q_BN * nn.functional.softplus(self.weights(state_BS))
        return self.bias(state_BS).squeeze(-1) - (-weighted_BN).logsumexp(-1)


def make():
    return make_env("two-step")


def main(updates=400):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    spec = make().team_spec
    mixer = SoftMinMixer(spec)
    check_mixer(mixer)

    policy = QMIXPolicy(spec, mixer=mixer, lr=5e-3, target_update_freq=25)
    policy.set_eps(1.0)
    collector = Collector(
        policy, DummyVectorEnv([make] * 8), VectorReplayBuffer(800, 8), exploration_noise=True
    )
    collector.reset()
    collector.collect(n_step=800)
    for _ in range(updates):
        policy.update(sample_size=32, buffer=collector.buffer)

    first_action = policy.compute_action(make().reset()[0])[0]
    print("The team picks the", ["safe game, worth 7", "risky game, worth 8 at best"][first_action])
    return policy


if __name__ == "__main__":
    main()

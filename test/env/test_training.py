"""Real environments train briefly through Tianshou's own collector, buffer and trainer."""

from functools import partial

import numpy as np
import pytest
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv

from test.tiers import represented
from tianshou_marl.data import is_batched_name, make_batched_env
from tianshou_marl.env import make_env
from tianshou_marl.policy import MAPPOPolicy, QMIXPolicy
from tianshou_marl.trainer import offpolicy_trainer, onpolicy_trainer

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*render method")]

ENVIRONMENTS = {
    "mpe/simple_spread-v4": {},
    "mpe/simple_speaker_listener-v4": {},
    "mpe/simple_tag-v4": {"learners": "adversary"},
    "lbforaging:Foraging-8x8-2p-2f-coop-v3": {},
    "rware:rware-tiny-2ag-v2": {"max_steps": 20},
    "sisl/pursuit-v6": {"max_cycles": 6},
    "butterfly/knights_archers_zombies-v11": {"max_cycles": 10},
    "butterfly/cooperative_pong-v6": {"max_cycles": 3},
    "classic/tictactoe-v3": {"learners": "player_2"},
    "vmas:navigation": {"max_steps": 6},
}


def vector_env(name):
    if is_batched_name(name):
        return make_batched_env(name, 2, **ENVIRONMENTS.get(name, {}))
    return DummyVectorEnv([partial(make_env, name, **ENVIRONMENTS[name])] * 2)


ONE_OF_EACH_PACKAGE = (
    "mpe/simple_speaker_listener-v4",
    "lbforaging:Foraging-8x8-2p-2f-coop-v3",
    "rware:rware-tiny-2ag-v2",
    "butterfly/knights_archers_zombies-v11",
    "vmas:navigation",
)


@pytest.mark.parametrize(
    "name",
    [
        *represented(ENVIRONMENTS, *ONE_OF_EACH_PACKAGE),
        pytest.param("jaxmarl:smax/3m", marks=pytest.mark.jax),
    ],
)
def test_a_q_learner_and_an_actor_critic_train(name):
    envs = vector_env(name)
    envs.seed(0)
    spec = envs.get_env_attr("team_spec")[0]
    steps = 8 if spec.step_bytes > 1e6 else 40
    for policy, trainer, settings in [
        (QMIXPolicy(spec), offpolicy_trainer, {"update_per_step": 2 / steps}),
        (MAPPOPolicy(spec), onpolicy_trainer, {"repeat_per_collect": 1}),
    ]:
        before = torch.nn.utils.parameters_to_vector(policy.parameters())
        train = Collector(policy, envs, VectorReplayBuffer(steps, 2), exploration_noise=True)
        trainer(
            policy,
            train,
            None,
            max_epoch=1,
            step_per_epoch=steps,
            step_per_collect=steps,
            episode_per_test=0,
            batch_size=2,
            verbose=False,
            show_progress=False,
            **settings,
        )
        after = torch.nn.utils.parameters_to_vector(policy.parameters())
        assert after.isfinite().all() and not torch.equal(before, after)
        buffer = VectorReplayBuffer(steps, 2)
        test = Collector(policy, envs, buffer)
        test.reset()
        test.collect(n_episode=3)
        assert test.collect_episode == 3 and np.isfinite(buffer.rew).all()

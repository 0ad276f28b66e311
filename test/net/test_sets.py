"""Networks that read sets of units: what they must ignore, and what must follow each unit."""

import numpy as np
import pytest
import torch
from tianshou.data import Batch

from test.teams import ALGORITHMS, Q_CRITICS, Q_LEARNERS, filled
from test.tiers import represented
from test.weakest import Weakest, box, weakest
from tianshou_marl.deploy import load_agents, save_agents
from tianshou_marl.env import TeamEnv, make_env
from tianshou_marl.net import AgentNet, CriticNet, EntityQMixer, Mixer, Packing, QMixer, reference_path
from tianshou_marl.policy import QMIXPolicy, QPLEXPolicy, QTRANPolicy
from tianshou_marl.spec import TeamSpec, map_leaves
from tianshou_marl.testing import check_mixer

close = torch.testing.assert_close


def seen(env, steps=6):
    """Team observations as tensors [steps, ...], each with some last action."""
    views = Batch.stack([Batch(env.reset(seed=seed)[0]) for seed in range(steps)])
    obs = map_leaves(torch.as_tensor, views)
    return {**obs, "last_action": torch.randint(-1, obs["mask"].shape[-1], obs["alive"].shape)}


def net_for(env, **options):
    return AgentNet(env.team_spec, 16, encoder="entities", **{"dueling": True, **options})


def policy_for(name, env):
    spec = env.team_spec
    return ALGORITHMS[name](
        spec, model=net_for(env, sharing="all"), **({"sharing": "all"} if name in ("iac", "happo") else {})
    )


def foes_of(obs, count=3):
    return obs["obs"][..., 1 : 1 + 2 * count].unflatten(-1, (count, 2))


@pytest.mark.parametrize("core", ["gru", "lstm", "mlp"])
@pytest.mark.parametrize("dueling", [False, True])
def test_a_targeted_action_follows_its_unit_and_nothing_else_depends_on_order(core, dueling):
    env = weakest(agents=3)
    net, obs, packing = net_for(env, core=core, dueling=dueling).eval(), seen(env), Packing(np.array([4, 2]))
    order = torch.tensor([2, 0, 1])
    actions = torch.cat([torch.tensor([0]), 1 + order])
    view = torch.cat(
        [obs["obs"][..., :1], foes_of(obs)[..., order, :].flatten(-2), obs["obs"][..., 7:].flip(-1)], -1
    )
    last = torch.where(obs["last_action"] < 0, -1, actions.argsort()[obs["last_action"]])
    before, after = net(obs, None, packing), net({**obs, "obs": view, "last_action": last}, None, packing)
    close(after.values, before.values[..., actions])
    close(after.features, before.features)
    assert not torch.allclose(after.values, before.values)


def test_room_for_more_units_changes_neither_the_values_nor_the_input_scales():
    small, large = weakest(foes=3), weakest(foes=5)
    net, roomy, obs = net_for(small), net_for(large), seen(small)
    roomy.load_state_dict(net.state_dict())
    view = torch.cat([obs["obs"][..., :7], torch.zeros(6, 2, 4), obs["obs"][..., 7:]], -1)
    for _ in range(2):  # The second pass is scaled by what the first one saw.
        close(roomy({**obs, "obs": view}).values[..., :4], net(obs).values)
    present = foes_of(obs)[foes_of(obs).any(-1)]
    assert len(present) < 6 * 2 * 3
    close(roomy.branches[0].encoder.rows[0].standardizer.centre, present.mean(0))


def test_pooling_by_hand():
    encoder = net_for(weakest(agents=1)).branches[0].encoder.eval()
    with torch.no_grad():
        encoder.layers[0].weight.zero_()[0] = torch.tensor([1.0, -1.0, 0.5])
    features = encoder(torch.tensor([2.0, 3, 1, 0, 0, 1, 1]))
    # The two foes give 2.5 and 0.5, there are no friends, and the round is 2.
    assert features[features != 0].tolist() == pytest.approx([1.5, 2.5, np.log(3), 2])


@pytest.mark.parametrize("agents", [1, 4])
def test_the_kernels_give_the_reference_values_and_gradients(agents):
    env = weakest(agents)
    net, obs, results = trained_a_little(env), seen(env), []
    obs["obs"][0, 0, 1:7], obs["obs"][1, 0, 1:7], obs["obs"][1, -1, 5] = (
        0,
        0.5,
        99,
    )  # no foes, a tie, an outlier
    obs["alive"][2:, -1] = False
    for path in (reference_path, torch.enable_grad):
        with path():
            values = net(obs, None, Packing(np.array([4, 2]))).values
            results.append((values, torch.autograd.grad(values.sin().sum(), list(net.parameters()))))
    close(*results, atol=1e-4, rtol=1e-4)
    assert not values[2:, -1].any()


@pytest.mark.parametrize("options", represented([{}, {"global_state": "observations", "form": "masked"}], {}))
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_trains_all_its_weights_and_none_depends_on_the_size(name, options):
    def shapes(policy):
        sized = ("critic.", "target.critic.") if name in Q_CRITICS else ()  # It fits one team.
        return {key: value.shape for key, value in policy.named_parameters() if not key.startswith(sized)}

    policy = policy_for(name, weakest(**options))
    assert shapes(policy) == shapes(policy_for(name, weakest(agents=4, foes=6, **options)))
    policy.update(8, filled(policy, lambda: weakest(**options), 24))
    assert [key for key, each in policy.named_parameters() if each.requires_grad and each.grad is None] == []


@pytest.mark.parametrize("name", [name for name in Q_LEARNERS if name != "dqn"])
def test_the_teams_q_ignores_the_order_of_agents_and_units_and_any_dead_agent(name):
    two, three = weakest(form="table"), weakest(agents=3, form="table")
    policy, larger = policy_for(name, two).eval(), policy_for(name, three).eval()
    larger.load_state_dict(policy.state_dict())
    obs = {**seen(two), "last_action": torch.full((6, 2), -1)}
    act = torch.multinomial(obs["mask"].flatten(0, 1).float(), 1).view(6, 2)
    expected = policy.joint_q(obs, act)

    # The agents change places, a dead one comes between them, and the foes are listed backwards.
    moved = {
        key: each[:, [1, 0, 0]] if each.ndim > 1 and key != "global_state" else each
        for key, each in obs.items()
    }
    moved["alive"][:, 1] = False
    backwards = [0, 3, 2, 1]
    moved["obs"], moved["mask"] = moved["obs"][..., [4, 5, 2, 3, 0, 1, 6]], moved["mask"][..., backwards]
    moved["global_state"] = moved["global_state"][:, [4, 5, 2, 3, 0, 1, 6]]
    close(larger.joint_q(moved, torch.tensor(backwards)[act[:, [1, 0, 0]]]), expected, atol=1e-5, rtol=1e-4)
    assert not torch.allclose(policy.joint_q(obs, torch.zeros_like(act)), expected)


@pytest.mark.parametrize("kind", [QMIXPolicy, QPLEXPolicy])
def test_the_agents_own_best_actions_are_the_teams(kind):
    env = weakest()
    policy = kind(env.team_spec, model=net_for(env)).eval()
    for weight in policy.mixer.parameters():
        weight.data.normal_()
    for seed in range(5):
        obs = env.reset(seed=seed)[0]
        joint = torch.cartesian_prod(*(torch.as_tensor(np.flatnonzero(mask)) for mask in obs["mask"]))
        assert joint[policy.joint_q(obs, joint).argmax()].tolist() == policy.compute_action(obs).tolist()


def test_a_counterfactual_q_does_not_see_the_agents_own_action():
    env = weakest(agents=3)
    joint, obs = QTRANPolicy(env.team_spec, model=net_for(env), variant="alt").joint.eval(), seen(env)
    features, one_hot = torch.randn(6, 3, 16), torch.eye(4)
    first, second = (
        joint(features, one_hot[[own, 1, 2]].expand(6, -1, -1), obs["alive"], obs["global_state"], obs["obs"])
        for own in (1, 3)
    )
    close(first[:, 0], second[:, 0])
    assert not torch.allclose(first[:, 1], second[:, 1])


class Scaled(Mixer):
    reads_agents, feature_size = True, 16

    def __init__(self, spec, rectify):
        super().__init__(spec, encoder="entities")
        self.weight, self.bias, self.rectify = (
            torch.nn.Linear(16, 1),
            torch.nn.Linear(self.state_size, 1),
            rectify,
        )

    def mix(self, q_BN, state_BS, features_BNH, alive_BN):
        weight_BN = self.rectify(self.weight(features_BNH).squeeze(-1))
        return (q_BN * weight_BN * alive_BN).sum(-1) + self.bias(state_BS).squeeze(-1)


def test_check_mixer_judges_mixers_that_read_the_agents():
    spec = weakest().team_spec
    check_mixer(EntityQMixer(spec, feature_size=24))
    check_mixer(Scaled(spec, torch.abs))
    with pytest.raises(AssertionError, match="not monotonic"):
        check_mixer(Scaled(spec, torch.tanh))


def test_a_mixer_built_for_other_features_says_so():
    env = weakest()
    policy = QMIXPolicy(env.team_spec, model=net_for(env), mixer=EntityQMixer(env.team_spec))
    with pytest.raises(ValueError, match="feature_size must be the agents' hidden_size"):
        policy.joint_q(env.reset()[0], [0, 0])


@pytest.mark.parametrize("options", [{}, {"global_state": "observations"}])
def test_a_critic_reads_the_state_as_sets(options):
    env = weakest(**options)
    critic, obs = CriticNet(env.team_spec, encoder="entities", use_state=True).eval(), seen(env)
    state = obs["global_state"]
    reordered = state.roll(8, -1) if options else state[:, [2, 3, 4, 5, 0, 1, 6]]
    close(critic({**obs, "global_state": reordered}).values, critic(obs).values)
    assert not torch.allclose(critic({**obs, "global_state": 2 * state}).values, critic(obs).values)


def test_without_sets_the_encoder_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"have none\. Declare .*obs_sets="):
        AgentNet(make_env("two-step").team_spec, encoder="entities")


def played(env, net):
    """For each step: the agents' own views and masks, the team's arrays, and the net's choices."""
    (obs, _), memory, over = env.reset(seed=3), None, False
    views, infos = (source := type(env.env)(2, 3, env.env.form, 2)).reset(seed=3)
    while not over:
        values, memory, _ = net(map_leaves(lambda leaf: torch.as_tensor(leaf)[None], obs), memory)
        act = np.where(obs["mask"], values[0].detach(), -np.inf).argmax(-1)
        yield views, infos, obs, values[0].detach(), act
        obs, _, over, _, _ = env.step(act)
        views, *_, infos = source.step(dict(zip(views, act, strict=True)))


def trained_a_little(env, **options):
    net = net_for(env, **options)
    net(seen(env))  # so that the input scales are not the identity
    return net.eval()


@pytest.mark.parametrize("form", ["flat", "table", "masked", "sequence"])
def test_exported_agents_act_as_the_network_does(form, tmp_path):
    env = weakest(form=form)
    net = trained_a_little(env)
    agents = load_agents(save_agents(net, tmp_path / "agents.safetensors"))
    for views, infos, _, _, act in played(env, net):
        assert [agents[name].act(views[name], infos[name]["action_mask"]) for name in views] == act.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "sharing"), represented([("flat", "all"), ("sequence", "none")], ("flat", "all"))
)
def test_onnx_gives_the_networks_values(form, sharing, tmp_path):
    import onnxruntime

    env = weakest(form=form)
    net, memory = trained_a_little(env, sharing=sharing), np.zeros(16, np.float32)
    session = onnxruntime.InferenceSession(save_agents(net, tmp_path / "agents.onnx"))
    for _, _, obs, values, act in played(env, net):
        fields = obs["obs"] if form != "flat" else {"vector": obs["obs"]}
        feed = {"agent": np.array([1]), "last_action": obs["last_action"][1:], "mask": obs["mask"][1]}
        feed |= {"memory": memory, **{f"obs_{name}": each[1] for name, each in fields.items()}}
        action, found, memory = session.run(None, feed)
        np.testing.assert_allclose(found, values[1], atol=1e-5)
        assert action == act[1]


def test_a_state_that_only_happens_to_be_as_long_as_the_observations_is_read_whole():
    env = Weakest(2, 3, "flat", 2)
    env.state_space, env.state = box(16), lambda: np.ones(16, np.float32)
    written = TeamEnv(env, obs_sets={"foes": {"start": 1, "count": 3, "width": 2}}).team_spec.to_dict()
    encoder = QMixer(TeamSpec.from_dict(written), encoder="entities").encoder.eval()
    state = torch.linspace(-1, 1, 16)[None]
    assert not torch.allclose(encoder(state), encoder(state.roll(8, -1)))

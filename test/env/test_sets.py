"""Declaring sets of units, by hand and as the battle simulators do."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from test.weakest import Weakest, box, weakest
from tianshou_marl.data import make_batched_env
from tianshou_marl.env import TeamEnv, make_env
from tianshou_marl.errors import RefusalError
from tianshou_marl.net import AgentNet
from tianshou_marl.policy import VDNPolicy
from tianshou_marl.spec import EntitySet, TeamSpec, unit_difference
from tianshou_marl.testing import check_env


def rows(arrays, units):
    flat = (arrays[units.field] if isinstance(arrays, dict) else arrays).ravel()
    return flat[units.entries].reshape(units.count, units.width)


@pytest.mark.parametrize("form", ["flat", "table", "masked", "sequence"])
def test_each_form_puts_the_foes_where_the_spec_says(form):
    env = weakest(agents=1, foes=4, form=form)
    spec = env.team_spec
    assert TeamSpec.from_dict(json.loads(json.dumps(spec.to_dict()))) == spec
    for seed in range(4):
        obs, table = env.reset(seed=seed)[0], env.tables["agent_0"]
        found = rows(obs["obs"], spec.obs_sets[0])
        np.testing.assert_array_equal(found[:, :2], table)
        np.testing.assert_array_equal(found.any(-1), obs["mask"][0, spec.obs_sets[0].actions])
        np.testing.assert_array_equal(rows(obs["global_state"], spec.state_sets[0]), table)
    check_env(weakest(form=form, time_limit=3))


def test_a_spec_without_declared_sets_is_written_without_them():
    written = TeamEnv(Weakest(2, 3, "masked", 2)).team_spec.to_dict()
    assert not written.keys() & {"obs_sets", "state_sets"}


def test_a_sequence_may_be_empty_and_may_not_outgrow_its_count():
    env = weakest(form="sequence")
    env.env.view = lambda table, present: {"round": [0], "foes": ()}
    assert not env.reset()[0]["obs"]["entities_foes"].any()
    env.env.view = lambda table, present: {"round": [0], "foes": np.ones((4, 2))}
    with pytest.raises(ValueError, match="has 4 units, over its count of 3"):
        env.reset()


FOES = {"start": 1, "count": 3, "width": 2}


@pytest.mark.parametrize(
    ("form", "declared", "message"),
    [
        ("flat", ["foes"], "a dict for each set's name"),
        ("flat", {"foes": {**FOES, "widht": 2}}, "Did you mean 'width'"),
        ("flat", {"foes": {**FOES, "count": 1.5}}, "whole number"),
        ("flat", {"foes": {"count": 3, "width": 2}}, "needs 'start', 'count' and 'width'"),
        ("flat", {"foes": {**FOES, "count": 4}}, "ends at entry 9, but its array has only 8"),
        ("flat", {"foes": FOES, "more": {**FOES, "start": 2}}, "overlap in their entries"),
        ("flat", {"foes": {**FOES, "first_action": 2}}, "action 4 would target the last of 'foes'"),
        ("table", {"enemies": {}}, r"Name the set after one of \['foes', 'round'\]"),
        ("table", {"foes": {"count": 5}}, r"has the shape \(3, 2\)"),
        ("sequence", None, r"obs_sets=\{'foes': \{'count': 8\}\}"),
    ],
)
def test_a_wrong_declaration_is_refused(form, declared, message):
    with pytest.raises(RefusalError, match=message):
        weakest(form=form, obs_sets=declared)


def test_the_states_sets_cannot_be_targeted():
    with pytest.raises(RefusalError, match="belongs only in obs_sets"):
        weakest(state_sets={"foes": {"start": 0, "count": 3, "width": 2, "first_action": 1}})


def test_a_dotted_name_for_a_declaration_is_refused_with_the_form_that_works():
    with pytest.raises(RefusalError, match=r"--env_kwargs.obs_sets '\{enemies"):
        make_env(lambda **anything: weakest(), **{"obs_sets.foes.count": 3})


def with_actions(*each):
    env = Weakest(2, 3, "flat", 2)
    env.action_space = dict(zip(env.possible_agents, each, strict=True)).get
    return TeamEnv(env, obs_sets={"foes": {**FOES, "first_action": 1}}, team_reward="sum")


def test_first_action_is_an_action_as_the_environment_numbers_them():
    env = with_actions(*[spaces.Discrete(5, start=-1)] * 2)
    assert env.team_spec.obs_sets[0].actions == slice(2, 5)


@pytest.mark.parametrize(
    ("each", "message"),
    [
        ([spaces.MultiDiscrete([2, 3])] * 2, "one Discrete"),
        ([spaces.Discrete(5), spaces.Discrete(5, start=-1)], "same start"),
        ([spaces.Discrete(5, start=2)] * 2, "start at 2"),
    ],
)
def test_a_first_action_that_names_no_one_action_is_refused(each, message):
    with pytest.raises(RefusalError, match=message):
        with_actions(*each)


@pytest.mark.parametrize("kind", ["table", "sequence"])
def test_a_set_in_a_dict_may_have_no_room_and_keeps_its_width(kind):
    def team(friends):
        env = Weakest(1, 3, "masked", 2)
        space = box(friends, 4) if kind == "table" else spaces.Sequence(box(4))
        whole, view = spaces.Dict({"foes": box(3, 2), "foes_mask": spaces.MultiBinary(3)}), env.view
        env.observation_space = lambda agent: spaces.Dict({**whole, "friends": space})
        env.view = lambda *seen: {**view(*seen), "friends": np.ones((friends, 4), np.float32)}
        return TeamEnv(env, obs_sets={"friends": {"count": friends}})

    alone, spec = team(0), team(2).team_spec
    assert unit_difference(spec, alone.team_spec) is None
    net = AgentNet(alone.team_spec, encoder="entities")
    net.load_state_dict(AgentNet(spec, encoder="entities").state_dict())
    assert VDNPolicy(alone.team_spec, model=net).joint_q(alone.reset(seed=0)[0], [0]).isfinite().all()


def test_a_stored_set_outside_its_field_is_refused():
    written = weakest().team_spec.to_dict()
    written["obs_sets"][0]["count"] = 10**9
    with pytest.raises(ValueError, match="does not lie within"):
        TeamSpec.from_dict(written)


class Battle:
    """Three allies and four enemies behind SMAC's getters, with the attributes that tell their widths."""

    n_agents, n_enemies, n_actions = 3, 4, 10

    def __init__(self, view, state, **attributes):
        self.sizes = {"n_agents": 3, "n_actions": 10, "obs_shape": view, "state_shape": state}
        vars(self).update(attributes)

    def get_env_info(self):
        return {**self.sizes, "episode_limit": 9}

    get_obs = get_state = get_avail_actions = reset = step = lambda self: None


def starcraft(view=4 + 4 * 5 + 2 * 6 + 2, state=3 * 5 + 4 * 3 + 3 * 10, **changes):
    getters = {
        "get_obs_move_feats_size": lambda: 4,
        "get_obs_enemy_feats_size": lambda: (4, 5),
        "get_obs_ally_feats_size": lambda: (2, 6),
        "get_obs_own_feats_size": lambda: 2,
        "get_ally_num_attributes": lambda: 5,
        "get_enemy_num_attributes": lambda: 3,
    }
    return Battle(view, state, **{**getters, "map_type": "stalkers", "n_actions_no_attack": 6, **changes})


def smaclite(combat="DAMAGE"):
    kind = SimpleNamespace(stats=SimpleNamespace(combat_type=SimpleNamespace(name=combat)))
    group = SimpleNamespace(faction=SimpleNamespace(name="ALLY"), units=[(kind, 3)])
    widths = {
        "enemy_feat_size": 5,
        "ally_feat_size": 6,
        "enemy_state_feat_size": 3,
        "ally_state_feat_size": 5,
    }
    return Battle(
        38, 57, map_info=SimpleNamespace(groups=[group], ally_has_shields=1, num_unit_types=0), **widths
    )


@pytest.mark.parametrize("battle", [starcraft, smaclite])
def test_the_smac_family_declares_its_sets(battle):
    spec = TeamEnv(battle()).team_spec
    assert spec.obs_sets == (
        EntitySet("allies", "vector", 24, 2, 6),
        EntitySet("enemies", "vector", 4, 4, 5, 6),
    )
    assert spec.state_sets == (
        EntitySet("allies", "vector", 0, 3, 5),
        EntitySet("enemies", "vector", 15, 4, 3),
        EntitySet("last_actions", "vector", 27, 3, 10, read=False),
    )


def test_healers_other_sizes_and_an_empty_declaration_leave_no_sets():
    for battle in (starcraft(map_type="MMM"), smaclite("HEALING"), starcraft(view=41)):
        assert TeamEnv(battle).team_spec.obs_sets == ()
    assert TeamEnv(starcraft(), obs_sets={}).team_spec.obs_sets == ()
    assert TeamEnv(starcraft(state=70)).team_spec.state_sets == ()


@pytest.mark.jax
@pytest.mark.slow
def test_smax_rows_are_the_units_and_an_attack_hurts_the_enemy_of_its_row():
    envs = make_batched_env("jaxmarl:smax/5m_vs_6m", 1, enemy_shoots=False)
    (allies, enemies), (own, others, _) = envs.team_spec.obs_sets, envs.team_spec.state_sets
    obs, hits = envs.reset(seed=0)[0], 0
    while hits < 3:
        targets = np.flatnonzero(obs.mask[0, 0, enemies.actions])
        first = enemies.first_action + targets[-1] if len(targets) else 1  # walk towards them
        after = envs.step(np.array([[first, 4, 4, 4, 4]]))[0]
        friends, foes = (rows(after.global_state[0], each) for each in (own, others))
        for units, whole in ((allies, friends[1:]), (enemies, foes)):
            near = rows(after.obs[0, 0], units)
            offsets = (whole[:, 1:3] - friends[0, 1:3]) / float(envs.env.unit_type_sight_ranges[0])
            np.testing.assert_allclose(near[near.any(-1), 1:3], offsets[near.any(-1)], atol=1e-5)
        hurt = np.flatnonzero(foes[:, 0] < rows(obs.global_state[0], others)[:, 0])
        assert hurt.tolist() in ([], targets[-1:].tolist())
        obs, hits = after, hits + len(hurt)
        assert obs.step[0] < 60

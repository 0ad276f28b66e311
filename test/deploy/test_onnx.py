"""The ONNX model, fed as a program outside Python would: from its metadata and the manual alone."""

import json
from functools import reduce
from operator import getitem

import numpy as np
import pytest
import torch
from torch import nn

from test.deploy.test_agents import DESIGNS, build, cranes, logs
from test.deploy.worlds import crew_log, numbers_in, plain_views, policy_log
from test.tiers import represented
from tianshou_marl.deploy import load_agents, save_agents
from tianshou_marl.env import make_env
from tianshou_marl.net import AgentNet

pytestmark = pytest.mark.slow


class Outsider:
    def __init__(self, session, number, guide):
        self.session, self.number, self.guide = session, number, guide
        self.choices = guide["action"][0]

    def reset(self):
        self.last_action, self.memory = -1, {}

    def leave(self):
        self.memory = {}

    def act(self, observation, mask):
        self.last_action = int(self._run(observation, self._flags(observation, mask))["action"][0])
        return self._decode()

    def hold(self, observation, mask):
        flags = self._flags(observation, mask)
        self._run(observation, flags)
        if self.last_action < 0 or (flags.any() and not flags[self.last_action]):
            self.last_action = int(flags.argmax())
        return self._decode()

    def _flags(self, observation, mask):
        mask = observation["action_mask"] if mask is None else mask
        return np.outer(*mask).ravel() if isinstance(mask, tuple) else mask

    def _decode(self):
        digits = np.unravel_index(self.last_action, self.choices["counts"])
        return np.add(digits, self.choices["starts"]).reshape(self.choices["shape"])[()]

    def _run(self, observation, flags):
        types = {"float": "float32"}
        feed = {
            each.name: np.zeros(each.shape, types.get(each.type[7:-1], each.type[7:-1]))
            for each in self.session.get_inputs()
        }
        feed["agent"][0], feed["last_action"][:] = self.number, self.last_action
        feed["mask"][:] = True  # Beyond its own actions an agent is masked by the model.
        for place in self.guide.get("masks") or [{"offset": 0, "count": self.guide["action_count"]}]:
            feed["mask"][place["offset"] :][: place["count"]] = flags
        for part in self.guide["observation"]:
            write(part, observation, feed[part["input"]])
        names = [each.name for each in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(None, {**feed, **self.memory}), strict=True))
        self.memory = {"memory": outputs["next_memory"]} if "next_memory" in outputs else {}
        return outputs


class DialOutsider(Outsider):
    """Gives its action as a flat list. Each of these agents has one mask."""

    def reset(self):
        self.last_action, self.memory = self.guide["first_last_action"], {}

    def act(self, observation, mask):
        outputs = self._run(observation, self._flags(observation, mask))
        self.last_action = outputs["action"]
        parts = self.guide["action"]
        return tuple(outputs[p["output"]][p["offset"] :][: int(np.prod(p["shape"]))] for p in parts)


def write(part, observation, target):
    value = np.asarray(reduce(getitem, part["path"], observation))
    if part["encoding"] == "one_hot":
        begins = part["offset"] + np.cumsum([0, *part["counts"][:-1]])
        target[begins + value.ravel() - part["starts"]] = 1
    elif part["encoding"] == "flat":
        target[part["offset"] : part["offset"] + value.size] = value.ravel()
    else:
        if part["encoding"] == "entities":
            present = reduce(getitem, part["mask_path"], observation)
            target[: len(present), -1], value = present, value * present[:, None]
        elif value.ndim == 4:
            value = np.concatenate(list(value), axis=0 if part["channels_first"] else -1)
        target[tuple(map(slice, value.shape))] = value


def outsiders(path, kind=Outsider):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    guides = json.loads(session.get_modelmeta().custom_metadata_map["agents"])
    return {guide["name"]: kind(session, number, guide) for number, guide in enumerate(guides)}


@pytest.mark.parametrize("design", represented(DESIGNS, "lstm-cnn-none", "gru-nested-group"))
def test_onnxruntime_chooses_the_policys_actions_over_whole_episodes(design, tmp_path):
    env, policy = build(*DESIGNS[design])
    path = save_agents(policy, tmp_path / "agents.onnx")
    assert logs(crew_log, outsiders(path), env) == logs(policy_log, policy, env)
    assert list(tmp_path.iterdir()) == [path]
    assert b".py" not in path.read_bytes()


def test_onnxruntime_gives_dials_and_choices_in_the_agents_own_units(tmp_path):
    env, policy = cranes("HAPPOPolicy", sharing="none")
    agents = load_agents(save_agents(policy, tmp_path / "agents.safetensors"))
    others = outsiders(save_agents(policy, tmp_path / "agents.onnx"), DialOutsider)
    for name, other in others.items():
        other.reset()
        for seed in range(30):
            observations, infos = env.reset(seed=seed)
            if name in env.agents and infos[name]["active"]:
                seen = observations[name], infos[name]["action_mask"]
                expected = numbers_in(agents[name].act(*seen))
                assert numbers_in(other.act(*seen)) == pytest.approx(expected, abs=1e-3)


def test_onnx_carries_an_encoder_of_ones_own(tmp_path):
    import onnx

    encoder = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Tanh())
    env, policy = build(
        plain_views, options={"encoder": encoder, "sharing": "group", "use_last_action": False}
    )
    path = save_agents(policy, tmp_path / "agents.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert logs(crew_log, outsiders(path), env) == logs(policy_log, policy.eval(), env)
    with pytest.raises(ValueError, match="ONNX runtime"):
        load_agents(path)


def test_an_old_pytorch_is_told_the_version_that_it_needs(monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.1+cpu"))
    with pytest.raises(ImportError, match=r"PyTorch 2\.5 or newer"):
        save_agents(AgentNet(make_env("memory").team_spec), tmp_path / "agents.onnx")

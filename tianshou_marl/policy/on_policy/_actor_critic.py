"""The one on-policy learner. An algorithm defines the actor's loss."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor, nn

from tianshou_marl._compat import OnPolicyHost, as_batch
from tianshou_marl.errors import BadValueError, check_choice, check_count, check_number
from tianshou_marl.functional import masked_mean
from tianshou_marl.net import (
    ActionHead,
    AgentNet,
    CriticNet,
    GaussianHead,
    Observation,
    Packing,
    RunningMoments,
    Sharing,
    TeamNet,
    as_tensors,
    constant,
    is_recurrent,
    options_of,
    to_array,
    to_host,
)
from tianshou_marl.policy._acting import Decision
from tianshou_marl.policy._base import BasePolicy
from tianshou_marl.policy._needs import Needs
from tianshou_marl.policy._return_scale import ReturnScale
from tianshou_marl.policy._validation import check_spec, has_other_state
from tianshou_marl.policy.on_policy._deviations import Deviations
from tianshou_marl.policy.on_policy._minibatches import minibatches
from tianshou_marl.policy.on_policy._rollouts import (
    advantages,
    memory_key,
    read_rollout,
    rotate,
    rotate_observation,
)
from tianshou_marl.policy.optim import DivergenceError, ParameterGroup
from tianshou_marl.spec import TeamSpec, map_leaves

_Losses = Callable[[Batch], dict[str, Tensor]]


class ActorCritic(BasePolicy, OnPolicyHost):
    """Learns from everything in the buffer, which should hold one fresh rollout.

    Further arguments are `BasePolicy`'s.

    Args:
        spec: the team, from ``TeamEnv.team_spec``.
        model: the actors; by default an `AgentNet`.
        critic: gives each agent's value [..., N, 1]; by default a `CriticNet` of the model's design.
        networks: further trainable modules, for subclasses.
        sharing: who shares weights in the default networks: by default "all", and "none" for IAC and HAPPO.
        reward: learn from the "team" reward, or each agent from its "own".
        gae_lambda: λ of the generalised advantage estimate.
        vf_coef: the weight of the critic's loss.
        ent_coef: the weight of the entropy bonus.
        minibatches: the parts of each pass over a rollout, where `learn` is given no ``batch_size``.
        value_normalization: fit the critic to returns that are standardised by their running moments.
        return_normalization: learn values less a baseline and in a unit that both follow the rewards, so that
            the rewards' own units do not matter. The best policy stays the same.
        deterministic_eval: act greedily outside a trainer's training steps, rather than sample.
        max_value: stop with `DivergenceError` once any value is larger than this.
        max_grad_norm: clip the gradient to this norm; None does not clip.
        separate_clipping: clip the actor's and the critic's gradients each to that norm, not together.
        initial_deviation: of each continuous action at first, where its bounds are -1 and 1. It is learned.
    """

    critic: nn.Module
    deviations: Deviations
    needs = Needs("rollouts")
    _learner_count = 1
    _default_sharing: ClassVar[Sharing] = "all"
    _critic_sees_state: ClassVar[bool] = False
    #: Where the default critic differs from the model.
    _critic_design: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        spec: TeamSpec,
        *,
        model: nn.Module | None = None,
        critic: nn.Module | None = None,
        networks: Mapping[str, nn.Module] | None = None,
        sharing: Sharing | None = None,
        reward: Literal["team", "own"] = "team",
        gae_lambda: float = 0.95,
        vf_coef: float = 0.5,
        ent_coef: float = 0.01,
        minibatches: int = 1,
        value_normalization: bool = False,
        return_normalization: bool = False,
        deterministic_eval: bool = False,
        max_value: float = 1e6,
        max_grad_norm: float | None = 0.5,
        separate_clipping: bool = False,
        initial_deviation: float = 0.5,
        **kwargs: Any,
    ) -> None:
        check_spec(spec)
        check_choice("reward", reward, ("team", "own"))
        check_number("gae_lambda", gae_lambda, 0, 1)
        check_number("vf_coef", vf_coef)
        check_number("ent_coef", ent_coef)
        check_count("minibatches", minibatches, 1)
        check_number("max_value", max_value, above_low=True)
        check_number("initial_deviation", initial_deviation, above_low=True)
        if model is None:
            model = AgentNet(spec, sharing=sharing or self._default_sharing)
        elif sharing is not None and sharing != options_of(model).get("sharing"):
            raise BadValueError("sharing shapes the default model. Pass it to your AgentNet as well.")
        if critic is None:
            critic = CriticNet.like(model, spec, use_state=self._critic_sees_state, **self._critic_design)
        networks = {"critic": critic, **(networks or {})}
        if spec.actions.n_continuous:
            networks["deviations"] = Deviations(spec, model, initial_deviation)
        self.separate_clipping = separate_clipping  # The base's constructor makes the groups.
        super().__init__(spec, model=model, networks=networks, max_grad_norm=max_grad_norm, **kwargs)
        self.reward, self.gae_lambda, self.vf_coef, self.ent_coef = reward, gae_lambda, vf_coef, ent_coef
        self.minibatches, self.deterministic_eval, self.max_value = minibatches, deterministic_eval, max_value
        self.value_moments = RunningMoments(spec.n_agents) if value_normalization else None
        self.return_scale = ReturnScale(spec.n_agents) if return_normalization else None
        #: Slot i also learns from the experience of agent i + shift, for each of these.
        self._shifts: range = range(0)

    @classmethod
    def build_network(
        cls, name: str, kind: type, spec: TeamSpec, model: Any, options: dict[str, Any]
    ) -> nn.Module:
        if name == "critic":
            like_model = {key: value for key, value in options_of(model).items() if key != "dueling"}
            options = {**like_model, "use_state": cls._critic_sees_state, **cls._critic_design, **options}
        return kind(spec, **options)

    def parameter_groups(self) -> dict[str, ParameterGroup]:
        return self._with_critics_apart(super().parameter_groups())

    def _with_critics_apart(self, groups: dict[str, ParameterGroup]) -> dict[str, ParameterGroup]:
        """With ``separate_clipping``, the critic's own weights move from each group to ``NAME.critic``."""
        if not self.separate_clipping:
            return groups
        critics = set(self.critic.parameters()) - set(self.model.parameters())
        parts = {
            name + suffix: ParameterGroup(each for each in group.parameters if (each in critics) == is_critic)
            for name, group in groups.items()
            for suffix, is_critic in (("", False), (".critic", True))
        }
        return {name: group for name, group in parts.items() if group.parameters}

    def _actor_of(self, slot: int) -> nn.ModuleDict:
        """The weights that decide one agent's actions."""
        assert isinstance(self.model, TeamNet)
        actor = nn.ModuleDict({"actor": self.model.branch_of(slot)[0]})
        if self.spec.actions.n_continuous:
            actor["deviation"] = nn.ParameterList([self.deviations.of(slot)])
        return actor

    # The algorithm

    @abstractmethod
    def actor_loss(self, batch: Batch, log_prob: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss [R, N] given the taken actions' present ``log_prob``, and [R, N] values to log.

        ``batch.features`` [R, N, H] holds the actors' present features, for an auxiliary loss.
        """

    def _mean(self, values: Tensor, counted: Tensor) -> Tensor:
        """The mean of [R, N] values over the steps that count."""
        return masked_mean(values, counted)

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        terms = self._actor_terms(batch, self._actors(batch))
        terms["loss_value"] = self._mean(self._value_error(batch), batch.alive)
        loss = terms["loss_actor"] + self.vf_coef * terms["loss_value"] - self.ent_coef * terms["entropy"]
        return {"loss": loss, **terms}

    def _actor_terms(self, batch: Batch, head: GaussianHead) -> dict[str, Tensor]:
        actor_loss, logged = self.actor_loss(batch, torch.where(batch.deciding, head.log_prob(batch.act), 0))
        per_decision = {"loss_actor": actor_loss, "entropy": head.entropy(), **logged}
        return {name: self._mean(values, batch.deciding) for name, values in per_decision.items()}

    def _actors(self, batch: Batch) -> GaussianHead:
        """The actors' present distribution at each step."""
        obs = map_leaves(lambda leaf: leaf, batch.obs)
        outputs, _, batch.features = self._unroll(self.model, obs, batch.memory.get("h"), batch.packing)
        return self._head(outputs, obs["mask"])

    def _head(self, outputs: Tensor, mask: Tensor, slots: list[int] | None = None) -> GaussianHead:
        actions = self.spec.actions
        log_deviation = self.deviations(slots) if actions.n_continuous else None
        return GaussianHead(actions, outputs, mask, log_deviation, slots=slots)

    def _value_error(self, batch: Batch) -> Tensor:
        """The critic's squared error [R, N]."""
        obs = map_leaves(lambda leaf: leaf, batch.obs)
        return (self._values(obs, batch.memory.get("critic"), batch.packing) - batch.returns).square()

    def _values(self, obs: Observation, memory: Tensor | None, packing: Packing | None) -> Tensor:
        return self._unroll(self.critic, obs, memory, packing).values.reshape(obs["alive"].shape)

    # Acting

    def _decide(self, obs: Observation, memory: Any) -> Decision:
        # The critic's memory is kept up too, or a rollout that begins mid-episode could not restore it.
        nets = {"h": self.model}
        if is_recurrent(self.critic) and not (self._greedy and has_other_state(obs, self.spec)):
            nets["critic"] = self.critic
        outputs, before, after = {}, {}, {}
        seen, memory = self._placed(obs, memory)
        for shift in (0, *self._shifts):
            view = rotate_observation(as_tensors(seen, self.device), shift) if shift else seen
            for name, net in nets.items():
                key = memory_key(name, shift)
                recalled = self._recall(memory, key, seen)
                outputs[key], carried, _ = self._step(net, view, recalled)
                if carried is not None:
                    before[key] = torch.zeros_like(carried) if recalled is None else recalled
                    after[key] = carried
        # The host draws the actions, so that only the logits and what the buffer keeps need come back.
        actions, wanted = self.spec.actions, {"logits": outputs["h"], "before": before}
        found = to_host({**wanted, "deviation": self.deviations()} if actions.n_continuous else wanted)
        mask = torch.as_tensor(obs["mask"], device="cpu")
        head = GaussianHead(actions, found["logits"], mask, found.get("deviation"))
        sampled = not (self._greedy or (self.deterministic_eval and not self._in_training_step))
        act = head.sample(self._rng) if sampled else head.mode()
        extras: dict[str, Any] = {"log_prob": head.log_prob(act)}
        if before:
            extras["memory_before"] = found["before"]
        stored = {**map_leaves(to_array, extras), "sampled": np.full(len(act), sampled)}
        logits = (head if outputs["h"].is_cpu else ActionHead(actions, outputs["h"], seen["mask"])).logits
        return Decision(to_array(act), logits, after, stored)

    def explore(self, act: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The actors explore by sampling. ε is ignored, because it would make the data off-policy."""
        return act

    # The hooks, in the order that they run

    def _sample(self, buffer: ReplayBuffer, sample_size: int) -> tuple[Batch, np.ndarray]:
        indices = self._rows(buffer).nth(np.arange(len(buffer)))
        return buffer[indices], indices

    @torch.no_grad()
    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """Pack the rollout's sequences, with their first ``memory``, ``adv`` and ``returns``."""
        batch, recorded = read_rollout(
            self._rows(buffer), batch, indices, self.discount_factor, self.device, self.reward == "own"
        )
        packing = batch.packing
        goes_on = self._beyond_death(recorded["reward"], batch.obs.alive)[1]
        recorded["discount"] = batch.discount.unsqueeze(-1) * packing.pack(packing.pad(goes_on).roll(-1, 1))
        if self.return_scale is not None:
            steps = recorded["reward"], recorded["discount"]
            counted = goes_on & constant(batch.trained, self.device).unsqueeze(-1)
            for shift in (0, *self._shifts):  # A critic needs one unit for all the steps that it learns from.
                reward, discount, alive = (rotate(each, shift) for each in (*steps, counted))
                self.return_scale.observe(reward, discount, batch.obs.step.reshape(-1, 1), alive)
            recorded["reward"] = self.return_scale.rewards(*steps)

        own, *others = (self._experience(batch, recorded, shift) for shift in (0, *self._shifts))
        if self.value_moments is not None:
            self.value_moments.observe(own["returns"], own["alive"])
            mean, deviation = self._value_scale(self.value_moments)
            for each in (own, *others):
                each["returns"] = (each["returns"] - mean) / deviation
        own["others"] = {str(i): each for i, each in enumerate(others)}
        return as_batch({**dict(batch.items()), **own})

    def _value_scale(self, moments: RunningMoments) -> Tensor:
        """The mean and the deviation [2, N], on the networks' device."""
        return constant(torch.stack([moments.mean.float(), moments.deviation]).numpy(force=True), self.device)

    def _experience(self, batch: Batch, recorded: dict[str, Any], shift: int) -> dict[str, Any]:
        """What slot i's networks make of agent i + shift's steps."""
        packing, obs = batch.packing, rotate_observation(batch.obs, shift)
        keys = {name: memory_key(name, shift) for name in ("h", "critic")}
        memory = {name: recorded["memory"][key] for name, key in keys.items() if key in recorded["memory"]}
        value = self._values(obs, memory.get("critic"), packing)
        if self.value_moments is not None:
            mean, deviation = self._value_scale(self.value_moments)
            value = value * deviation + mean
        if not (largest := float(value.abs().max())) <= self.max_value:
            raise DivergenceError(
                f"A value reached {largest:g}, past max_value={self.max_value:g}, so this update was not "
                "applied. Lower lr. If returns really are this large, set return_normalization=True or raise "
                "max_value."
            )
        value = self._beyond_death(value, obs["alive"])[0]
        trained = constant(batch.trained, value.device)
        reward, discount = (rotate(recorded[key], shift) for key in ("reward", "discount"))
        advantage = advantages(packing, reward, discount, value, trained, self.gae_lambda)
        alive = obs["alive"] & trained.unsqueeze(-1)
        return {
            "obs": obs,
            "act": rotate(batch.act, shift),
            "log_prob": rotate(recorded["log_prob"], shift),
            "adv": advantage,
            "returns": advantage + value,
            "alive": alive,
            "deciding": alive & obs["active"],
            "packing": packing,
            "memory": memory,
            "others": {},
        }

    def _beyond_death(self, value: Tensor, alive: Tensor) -> tuple[Tensor, Tensor]:
        """Values [R, N] that cover dead agents too, and where an agent's return goes on."""
        return torch.where(alive, value, 0), alive

    def learn(
        self, batch: Batch, batch_size: int | None = None, repeat: int = 1, **options: Any
    ) -> dict[str, float]:
        """Make ``repeat`` passes in minibatches of ``batch_size`` sequences, or steps without memory."""
        check_count("repeat", repeat, 1)
        if batch_size is not None:
            check_count("batch_size", batch_size, 1)
        metrics = self._improve(batch, batch_size, repeat)
        self.updates += 1
        if self.spec.actions.n_continuous:
            used = self.spec.actions.own[:, : self.spec.actions.n_continuous]
            metrics["deviation"] = float(np.exp(to_array(self.deviations())[used]).mean())
        return metrics

    def _improve(self, batch: Batch, batch_size: int | None, repeat: int) -> dict[str, float]:
        return self._passes(batch, self._losses, batch_size, repeat)

    def _passes(
        self, batch: Batch, losses: _Losses, batch_size: int | None, repeat: int, *groups: str
    ) -> dict[str, float]:
        """Descend the ``loss`` among each minibatch's ``losses``, and give the means of them all."""
        recurrent = is_recurrent(self.model) or is_recurrent(self.critic)
        history, norms = [], []
        for _ in range(repeat):
            for part in minibatches(batch, batch_size, self.minibatches, recurrent, self._rng):
                terms = losses(part)
                # The terms are means over the separate learners, each of whom should get its whole gradient.
                norms.append(self.descend(terms["loss"] * self._learner_count, *groups))
                history.append(torch.stack([each.detach() for each in terms.values()]))
        means = np.mean(torch.stack(history).tolist(), axis=0).tolist()
        return {**dict(zip(terms, means, strict=True)), "grad_norm": float(np.mean(norms))}

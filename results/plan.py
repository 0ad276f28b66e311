"""The rows of the results page. Tune on seeds from 100 up, and keep the lower ones for this page."""

import json
from dataclasses import dataclass

SPREAD, REFERENCE, HUNT, SMAX = (
    "mpe/simple_spread-v4",
    "mpe/simple_reference-v3",
    "predator-prey",
    "jaxmarl:smax/3m",
)
COOP, SHORT_SIGHTED, THREE = (
    f"lbforaging:Foraging-{name}-v3" for name in ("8x8-2p-2f-coop", "2s-8x8-2p-2f-coop", "10x10-3p-3f")
)
WAREHOUSE, PURSUIT = "rware:rware-tiny-4ag-v2", "sisl/pursuit-v6"
#: What JaxMARL's own baselines pass, and so what its published scores are for.
BASELINE_SMAX = json.dumps({"see_enemy_actions": True, "walls_cause_death": True, "attack_mode": "closest"})
CHEETAH, HOPPER = "mamujoco:HalfCheetah-2x3", "mamujoco:Hopper-3x1"
SCENARIOS = ("balance", "navigation")
CONTINUOUS = json.dumps({"continuous_actions": True})
#: VMAS has no time limit of its own, and this is BenchMARL's.
LIMITED = json.dumps({"continuous_actions": True, "max_steps": 100})
ALGORITHMS = ("dqn", "vdn", "qmix", "qtran", "wqmix", "qplex", "iac", "ippo", "mappo")
TAKE_ANY_ACTION = ("iac", "ippo", "mappo", "happo", "masac", "maddpg", "matd3", "facmac")


@dataclass(frozen=True)
class Row:
    env: str
    algorithm: str
    steps: int
    seeds: int = 3
    metric: str = "test_return"
    env_kwargs: str = ""
    #: The figure that others report, and its source.
    published: str = ""
    #: Another environment, in which the trained team is also scored.
    also_played: str = ""

    @property
    def task(self) -> str:
        kind = "-continuous" if "continuous" in self.env_kwargs else ""
        return self.env.rpartition(":")[2].removeprefix("mpe/") + kind

    @property
    def name(self) -> str:
        return f"{self.task.replace('/', '-')}/{self.algorithm}-{self.steps // 1000}k"

    @property
    def arguments(self) -> list[str]:
        return ["train", self.algorithm, self.env, "--steps", str(self.steps)]


@dataclass(frozen=True)
class Race:
    """A score, and how long another library takes to reach it, in steps of the bare environment."""

    goal: float
    rival: str
    bare_steps: int


def _battle(name: str, steps: int, published: str = "") -> Row:
    return Row(f"jaxmarl:smax/{name}", "qmix", steps, 3, "test_win", BASELINE_SMAX, published)


TIMED = Row(SPREAD, "qmix", 120_000, seeds=5)
TIMED_BATTLE = _battle("2s3z", 150_000, "about 1.0 at 10M (JaxMARL)")
#: These rows are also timed against their bare environments, with nothing else running.
RACES = {TIMED: Race(-45, "EPyMARL", 3_700_000), TIMED_BATTLE: Race(0.95, "JaxMARL", 12_500_000)}
#: The README's, which shows its curve.
FIRST_COMMAND = Row(HUNT, "wqmix", 100_000)
LONG_RUNS = [
    Row(SPREAD, "qmix", 300_000),
    Row(COOP, "qmix", 500_000, published="0.96 at 2M (Papoudakis et al.)"),
    Row(COOP, "qtran", 500_000),
    Row(SHORT_SIGHTED, "qmix", 1_000_000, published="1.00 at 2M (Papoudakis et al.)"),
    Row(THREE, "mappo", 2_000_000),
    Row(REFERENCE, "mappo", 1_000_000),
    Row(SMAX, "qmix", 2_000_000, metric="test_win"),
    TIMED_BATTLE,
    _battle("smacv2_5_units", 1_000_000, "about 0.8 at 10M (JaxMARL)"),
    _battle("3s5z", 2_000_000, "0.7 to 1.0 at 10M (JaxMARL)"),
    _battle("5m_vs_6m", 2_000_000),
    Row(WAREHOUSE, "mappo", 4_000_000, seeds=2, published="about 2 at 4M, and 20 at 8M (EPyMARL)"),
    Row(PURSUIT, "qmix", 300_000),
]
TRANSFER = Row(SMAX, "qmix", 200_000, 3, "test_win", BASELINE_SMAX, also_played="jaxmarl:smax/8m")
ROBOTS = [
    Row(CHEETAH, "masac", 500_000, published="4,200 at 1M (HARL's best)"),
    *(Row(CHEETAH, name, 500_000) for name in ("matd3", "facmac")),
    Row(CHEETAH, "happo", 200_000),
    Row(CHEETAH, "mappo", 2_000_000, published="3,200 at 2M (HARL)"),
    Row(HOPPER, "masac", 500_000, published="about 3,200 at 2M (HARL's best)"),
    *(Row(f"vmas:{name}", "mappo", 1_000_000, env_kwargs=LIMITED) for name in SCENARIOS),
]
GAMES = [
    Row("two-step", "qmix", 10_000),
    *(Row("matrix", name, 20_000) for name in ("qtran", "wqmix", "qplex")),
]
COMPARISONS = [
    [TIMED if name == "qmix" else Row(SPREAD, name, TIMED.steps) for name in ALGORITHMS],
    [Row(COOP, name, 150_000) for name in ALGORITHMS],
    [Row(HUNT, name, 300_000) for name in ("vdn", "qmix", "qtran", "wqmix", "qplex")],
    [Row(SPREAD, name, TIMED.steps, env_kwargs=CONTINUOUS) for name in TAKE_ANY_ACTION],
]
ROWS = [FIRST_COMMAND, *GAMES, *LONG_RUNS, TRANSFER, *ROBOTS, *(row for rows in COMPARISONS for row in rows)]

"""Print the steps a second that a timed row's environment takes alone: ``python -m results.bare ROW``."""

import json
import sys
import time

from benchmarks.collection import Work
from benchmarks.simulators import SMAX, STEPS_PER_COLLECT, WORLDS, bare_smax
from results.plan import RACES, Row

_SECONDS, _DRAWN_STEPS = 4, 1_000


def _bare_pettingzoo(name: str) -> Work:
    """PettingZoo's own environment under random actions, which are drawn before the clock starts."""
    import mpe2  # noqa: F401 (it registers its environments)
    import pettingzoo

    env = pettingzoo.make("parallel", name)
    env.reset(seed=0)
    actions = [{agent: env.action_space(agent).sample() for agent in env.agents} for _ in range(_DRAWN_STEPS)]

    def work() -> None:
        for joint in actions:
            env.step(joint)
            if not env.agents:
                env.reset()

    return work


def steps_per_second(row: Row) -> float:
    if row.env == SMAX:
        work, steps = bare_smax(**json.loads(row.env_kwargs)), STEPS_PER_COLLECT * WORLDS
    else:
        work, steps = _bare_pettingzoo(row.env), _DRAWN_STEPS
    work()  # The first call compiles.
    began, calls = time.monotonic(), 0
    while (seconds := time.monotonic() - began) < _SECONDS:
        work()
        calls += 1
    return calls * steps / seconds


if __name__ == "__main__":
    print(steps_per_second(next(row for row in RACES if row.name == sys.argv[1])))

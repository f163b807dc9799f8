"""The trials of `rlnb.check` in which the agent itself is built. They load torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rlnb.algorithms.core import Diverged, Task
from rlnb.algorithms.settings import Algorithm, OffPolicy
from rlnb.envs.labels import labels_of
from rlnb.policy.spaces import Unfit
from rlnb.store.failure import Failed, Failure
from rlnb.worker.collector import Collector
from rlnb.worker.config import WorkerConfig, load_code
from rlnb.worker.diagnosis import diagnose
from rlnb.worker.guarded_env import GuardedEnv
from rlnb.worker.inspection import Finding
from rlnb.worker.teacher import start_mismatch

_STEPS = 8  # of each copy


def own_code(
    load: Callable[..., Algorithm], config: WorkerConfig, task: Task, players: list[GuardedEnv]
) -> list[Finding]:
    """For settings that hold code of the user's: the agent learns for a moment."""
    from rlnb.algorithms.factory import make_learner

    warnings: list[str] = []
    text = "The agent cannot be built, or cannot learn."
    try:
        algorithm = load(lambda code: load_code(code, "algorithm", "learner"))
        at_once: dict[str, Any] = {
            "learning_starts": 0,
            "updates_per_step": 0.25,
            "buffer_size": 1000,
        }
        algorithm = algorithm.with_changes(**at_once if isinstance(algorithm, OffPolicy) else {})
        learner = make_learner(algorithm, replace(task, warn=warnings.append))
        experience = _collector(config, players).collect(learner.policy_spec(), _STEPS).experience
        learner.observe_steps(experience)
        learner.learn_from(experience)
        learner.policy_spec()
        learner.finish_learning()
        learner.estimate_returns(experience.observations[0])
        learner.take_statistics()
        learner.checkpoint_state()
    except Failed as failed:
        return [Finding("problem", text, failed.failure)]
    except Diverged as error:
        return [Finding("problem", text, Failure("learner", f"{error} is not finite."))]
    except (Exception, SystemExit) as error:
        source: Any = "settings" if isinstance(error, Unfit) else "learner"
        return [Finding("problem", text, diagnose(error, source))]
    found = [Finding("warning", warning) for warning in dict.fromkeys(warnings)]
    return found or [Finding("ok", "The agent acts, learns and can be saved with your own code.")]


def warm_start(
    load: Callable[..., Algorithm], config: WorkerConfig, task: Task, players: list[GuardedEnv]
) -> list[Finding]:
    from rlnb.algorithms.factory import make_learner
    from rlnb.algorithms.warm_start import WarmStart

    assert config.start_from
    warnings: list[str] = []
    text = "The run cannot begin with its start_from."
    try:
        make = partial(make_learner, load(lambda code: load_code(code, "algorithm", "learner")))
        source = load_code(config.start_from, "start_from", "learner")
        learner = WarmStart(make, replace(task, steps=1, warn=warnings.append), source)
        spaces = task.observation_space, task.action_space
        warnings += filter(None, [start_mismatch(source, labels_of(players[0].env), spaces)])
        if learner.is_being_taught():
            _collector(config, players).collect(learner.policy_spec(), _STEPS, taught=True)
        else:
            learner.logged_steps()
    except Failed as failed:
        return [Finding("problem", text, failed.failure)]
    except Exception as error:
        return [Finding("problem", text, diagnose(error, "settings"))]
    found = [Finding("warning", warning) for warning in warnings]
    return found or [Finding("ok", f"start_from fits: {config.start_from.name}.")]


def _collector(config: WorkerConfig, players: list[GuardedEnv]) -> Collector:
    copies = {player.index: 0 for player in players}
    collector = Collector(config, copies, "check", players[0]._activity, lambda _: None)
    collector.players = players
    return collector

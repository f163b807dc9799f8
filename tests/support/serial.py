"""A collector and a learner in the test's own process, for what needs no worker."""

from functools import partial

from rlnb.algorithms.core import Task
from rlnb.algorithms.factory import make_learner
from rlnb.algorithms.settings import steps_per_round
from rlnb.algorithms.warm_start import WarmStart
from rlnb.config.run import new_config
from rlnb.policy.policy import Policy
from rlnb.policy.spaces import build
from rlnb.worker.activity import Activity
from rlnb.worker.collector import Collector
from rlnb.worker.config import spaces_of


class Serial:
    def __init__(self, env, algorithm, n_envs=2, stale=False, **options):
        settings = new_config(env, algorithm, {"seed": 0, "workers": 1, **options})
        self.failures = []
        episodes = dict.fromkeys(range(n_envs), 0)
        self.collector = Collector(
            settings.for_workers(), episodes, "", Activity(), self.failures.append
        )
        self.collector.build()
        spaces = map(build, spaces_of(self.collector.players[0].env).values())
        task = Task(
            *spaces, settings.steps, n_envs, settings.seed, stale=stale, masks=settings.masks
        )
        make, source = partial(make_learner, algorithm), settings.start_from
        self.learner = WarmStart(make, task, source.load()) if source else make(task)
        self.learner.learn_from_data(lambda: None)

    def collect(self, steps=None):
        steps, learner = steps or steps_per_round(self.learner.settings), self.learner
        return self.collector.collect(learner.policy_spec(), steps, learner.is_being_taught())

    def train(self, rounds):
        for _ in range(rounds):
            experience = self.collect().experience
            self.learner.observe_steps(experience)
            self.learner.learn_from(experience)
            self.learner.finish_learning()
        return Policy(self.learner.shown_policy() or self.learner.policy_spec())

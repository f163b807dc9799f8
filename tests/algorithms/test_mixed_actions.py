"""Dict and Tuple actions, with discrete and continuous parts."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from support import strategies
from support.feature_tasks import Gearbox
from support.serial import Serial
from support.tasks import Lopsided

import rlnb
from rlnb.policy.actions import actions_of, flattened
from rlnb.policy.exploration import Hybrid
from rlnb.policy.spaces import Unfit
from rlnb.trainer.signs import StepSigns
from rlnb.worker import inspection


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(strategies.nests_of(strategies.actions))
def test_any_nest_gets_legal_actions_that_flatten_back(space):
    actions = actions_of(space)
    for action in (next(inspection.random_legal(space)), *inspection.extremes(space).values()):
        assert space.contains(action)
        flat = flattened(action)[None]
        np.testing.assert_allclose(actions.legal(actions.choices(flat)), flat, atol=0.05)


def test_the_parts_log_probabilities_and_entropies_add_up():
    outputs, choices = np.float32([[0, np.log(3), 0, 0.5]]), np.float32([[1, 1.5]])
    expected = np.log(0.6) - 0.5 * (1 / 2) ** 2 - np.log(2 * np.sqrt(2 * np.pi))
    head = Hybrid((3,), (np.log(2),))
    assert head.extras(outputs, choices)["log_probs"] == pytest.approx([expected])
    assert head.best(outputs).tolist() == [[1, 0.5]]
    learner = Serial(Gearbox, rlnb.A2C(hidden=(), log_std_init=np.log(2))).learner
    with torch.no_grad():
        learner.actor.layers[0].matrix[:, -1] = torch.tensor(outputs[0])
        log_prob, entropy = learner.log_probs(torch.zeros(1, 2), torch.tensor(choices))
    gears, throttle = -0.6 * np.log(0.6) - 0.4 * np.log(0.2), np.log(2 * np.sqrt(2 * np.pi * np.e))
    assert (log_prob.item(), entropy.item()) == pytest.approx((expected, gears + throttle))


class Valve(Lopsided):
    """One step, best with the valve near 90 and the switch at 0."""

    action_space = spaces.Tuple([spaces.Box(-1, 300, (1,)), spaces.Discrete(3, start=-1)])

    def step(self, action):
        assert self.action_space.contains(action), action
        miss = float(action[0][0] - 90) / 100
        return np.zeros(1, np.float32), -(miss**2) - abs(action[1]), True, False, {}


def test_both_parts_are_learned_and_come_in_the_form_of_the_space(tmp_path):
    agent = rlnb.PPO(n_steps=16, hidden=(8,), learning_rate=0.01, n_epochs=4)
    Serial(Valve, agent, n_envs=8).train(15).save(tmp_path / "policy")
    policy, seen = rlnb.load_policy(tmp_path / "policy"), np.zeros(1, np.float32)
    assert policy(seen) == (pytest.approx([90], abs=20), 0)
    assert Valve.action_space.contains(policy.predict(seen, deterministic=False)[0])
    valves, switches = policy.predict(np.stack([seen] * 3))[0]
    assert (valves.shape, switches.tolist()) == ((3, 1), [0, 0, 0])
    played = rlnb.evaluate(policy, Valve, 1, callbacks=lambda e: {"switch": e.actions[1][0]})
    assert played.switch[0] == 0
    assert rlnb.simulate(policy, Valve).table.reward[0] == played.reward[0]


def test_each_part_gets_the_signs_of_its_kind():
    signs = StepSigns(actions_of(Gearbox.action_space), ["gear", "throttle"])
    signs.see(Serial(Gearbox, rlnb.A2C()).collect().experience)
    found = signs.take()
    assert (found["gear.mode"] in (1, 2, 3), 0 < found["throttle.mean"] < 100) == (True, True)
    assert "throttle.mode" not in found


def test_agents_with_replay_say_which_agents_can():
    with pytest.raises(Unfit, match=r"SAC cannot serve .* Use PPO or A2C"):
        Serial(Gearbox, rlnb.SAC())

"""The Designer's forms and code, driven through its widgets without a browser."""

import dataclasses
import re
from types import SimpleNamespace

import gymnasium as gym
import ipywidgets
import numpy as np
import pytest
from support.browser import until
from support.cells import CART
from support.written_runs import WrittenRun

import rlnb
from rlnb.algorithms.settings import ALGORITHMS
from rlnb.config.run import new_config
from rlnb.designer import codegen, form
from rlnb.envs import Maze
from rlnb.experiments.grouping import traits


def within(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from within(child)


def find(designer, description):
    (found,) = [w for w in within(designer) if getattr(w, "description", "") == description]
    return found


def fill(designer, **entries):
    for name, typed in entries.items():
        find(designer, name.replace("__", " ")).value = typed


def words(widget):
    html = " ".join(w.value for w in within(widget) if isinstance(w, ipywidgets.HTML))
    return re.sub("<[^>]*>", "", html)


def arguments_in(text, monkeypatch, **names):
    """What the code would pass to `train`."""
    with monkeypatch.context() as patch:
        patch.setattr(rlnb, "train", lambda *given, **options: (*given, options), raising=False)
        exec(text, names)
    return names["run"]


@pytest.fixture
def designer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    designer = rlnb.Designer()
    yield designer
    designer.close()


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_agent_has_all_its_settings_with_their_help(designer, name):
    fill(designer, agent=name.upper())
    assert designer._agent.algorithm == ALGORITHMS[name]()
    rows = {row.children[0].description: words(row) for row in designer._agent._rows.children}
    for field in dataclasses.fields(ALGORITHMS[name]):
        assert (
            rows[field.name].replace("&#x27;", "'").replace("&quot;", '"') == field.metadata["help"]
        )


def test_the_shown_call_makes_the_agent_that_the_form_trains(designer, monkeypatch):
    fill(designer, environment="Pendulum-v1", agent="SAC", hidden="64, 64")
    assert arguments_in(designer.code, monkeypatch)[1] == designer._agent.algorithm


def test_the_form_becomes_the_call(designer, monkeypatch):
    fill(designer, environment="Pendulum-v1", env_kwargs="g=3.5", agent="TD3")
    fill(designer, wrappers="Autoreset", reset_options="x_init=0.5")
    until(lambda: "ready to train" in words(designer))
    assert find(designer, "agent").options == ("PPO", "A2C", "DDPG", "TD3", "SAC")
    assert "Box(-2.0, 2.0, (1,), float32)" in words(designer)

    fill(designer, learning_rate="3e-5", hidden="32", noise="ou", normalize="true")
    fill(designer, steps="12,000", workers="9", seed="7", mode="async", eval_every="1e3")
    fill(designer, stop__early="mean at most", statistic="length", bound="-2")
    assert arguments_in(designer.code, monkeypatch) == (
        "Pendulum-v1",
        rlnb.TD3(learning_rate=3e-5, hidden=(32,), noise="ou", normalize=True),
        {
            "env_kwargs": {"g": 3.5},
            "wrappers": [gym.wrappers.Autoreset],
            "reset_options": {"x_init": 0.5},
            "steps": 12_000,
            "seed": 7,
            "n_envs": 9,
            "workers": 9,
            "mode": "async",
            "eval_every": 1000,
            "stop_when": rlnb.When("length", below=-2),
        },
    )
    assert "no two runs are quite the same" in designer.code

    fill(designer, track="g:max, sped")
    until(lambda: "sped" in words(designer._environment.widget), "the check to miss the name")


@pytest.mark.release
def test_masks_and_memory_reach_the_check_and_the_call(designer, monkeypatch):
    fill(designer, environment="Taxi-v4", masks="on", memory="32")
    until(lambda: "ready to train" in words(designer))
    assert "goes unused" not in words(designer)
    _, agent, options = arguments_in(designer.code, monkeypatch)
    assert (agent.memory, options["masks"]) == (32, True)


def test_long_env_kwargs_are_shown_whole(designer, monkeypatch):
    desc = ("SFFFFFFF", *["FFFFFFFF"] * 6, "FFFFFFFG")
    fill(designer, environment="FrozenLake-v1", env_kwargs=f"desc={desc}")
    assert arguments_in(designer.code, monkeypatch)[2]["env_kwargs"] == {"desc": desc}


@pytest.mark.parametrize(
    ("name", "typed", "page", "error"),
    [
        ("gamma", "2", 1, "at most 1"),
        ("learning_rate", "<b>fast", 1, "must be a number, not &#x27;&lt;b&gt;fast"),
        ("learner", "Mine", 1, "defines no &#x27;Mine"),
        ("steps", "1.5", 2, "whole number"),
        ("track", "cost:total", 2, "is not known"),
        ("track", "cost, cost:max", 2, "twice"),
        ("wrappers", "ClipActoin", 0, "ClipAction"),
        ("env_kwargs", "g=open('x', 'w')", 0, "plain values"),
    ],
)
def test_an_error_stands_in_place_and_nothing_starts(designer, tmp_path, name, typed, page, error):
    designer._environment._check = lambda *_: None  # no worker is needed for this
    fill(designer, environment="CartPole-v1", **{name: typed})
    (row,) = [w for w in within(designer) if find(designer, name) in getattr(w, "children", ())]
    assert error in words(row)
    find(designer, "Train").click()
    assert designer._tabs.selected_index == page
    assert error in words(designer._message)
    assert not any(tmp_path.iterdir())
    fill(designer, **{name: ""})
    assert error not in words(designer)


def test_what_cannot_be_built_is_explained(tmp_path):
    def broken():
        raise OSError("No licence for the simulator.")

    designer = rlnb.Designer(broken, root=tmp_path)
    until(lambda: "No licence for the simulator." in words(designer))
    assert "First let broken be what this run had as its env." in designer.code
    with pytest.raises(TypeError, match="must be a Gymnasium id"):
        rlnb.Designer(3)


def test_the_code_of_an_earlier_run_gives_its_settings_back(tmp_path, monkeypatch):
    def tally(episode):
        return {}

    options = {"track": {"a": "sum"}, "callbacks": [tally], "on_error": "continue"}
    options |= {"save_when": [rlnb.When("a", above=1), rlnb.When("b", below=2, window=3)]}
    options |= {"env_kwargs": {"render_mode": ("it's", 2)}}
    config = new_config(Maze, rlnb.DQN(hidden=[8]), options)
    text, before = codegen.call(config), config.to_json(tmp_path)
    after = new_config(*arguments_in(text, monkeypatch, tally=tally)).to_json(tmp_path)
    assert "from rlnb.envs import Maze" in text
    assert traits(after) == traits(before)
    assert {key for key in after if after[key] != before[key]} == {"created"}


def test_earlier_runs_are_listed_and_compared(designer, tmp_path):
    for number, gamma in enumerate([0.5, 0.5, 0.6]):
        config = new_config("CartPole-v1", rlnb.PPO(gamma=gamma), {"seed": number})
        written = WrittenRun(tmp_path / "runs" / str(number), config.to_json(tmp_path))
        written.episodes(20, cost=lambda n, number=number: 10.0 + number)
        if number < 2:
            written.end()
    designer._tabs.selected_index = 3
    listing = designer._runs.list
    assert listing.options[0][0].endswith("running · PPO on CartPole-v1 · seed 2 · gamma=0.6")

    find(designer, "Compare all").click()
    until(lambda: "cost" in menu(designer).options)
    menu(designer).value = "cost"
    until(lambda: "gamma=0.510.5" in words(designer), "the mean of the first two")
    until(lambda: any(isinstance(w, ipywidgets.Image) for w in within(designer)), "the figure")
    assert "rlnb.compare([\n    'runs/0'," in designer.code

    written.end()
    until(lambda: "running" not in listing.options[0][0], "the list to follow")
    assert len(listing.value) == 3
    assert menu(designer).value == "cost"


def menu(designer):
    return find(designer._runs.widget, "statistic")


@pytest.mark.parametrize("typed", ["[64 32]", " [ 64  32 ] ", "64 32", "[64, 32]", "(64,32)"])
def test_sizes_may_be_written_as_in_matlab(designer, typed):
    fill(designer, hidden=typed)
    assert designer._agent.algorithm.hidden == (64, 32)


def test_matlabs_rows_are_lists_but_strings_stay():
    typed = "gains=[1.5 -2 3e-1], name='[1 2]'"
    assert form.keywords(typed) == {"gains": [1.5, -2, 0.3], "name": "[1 2]"}


@pytest.fixture
def cells(tmp_path, monkeypatch):
    """Runs code as a notebook's cells would, and returns their variables. Nothing is checked."""
    variables = {"__name__": "__main__"}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlnb.designer.variables.shell", lambda: SimpleNamespace(user_ns=variables))
    monkeypatch.setattr("rlnb.designer.environment_page.start_thread", lambda *_: None)

    def run(code):
        exec(code, variables)
        return variables

    run(CART + "from functools import partial")
    return run


@pytest.mark.parametrize("env", ["Cart", "partial(Cart, 3)"])
def test_the_form_has_what_the_names_mean_now(cells, env):
    designer = cells(f"designer = rlnb.Designer({env}, callbacks=effort)")["designer"]
    for _ in range(2):
        designer._agent.offer(["dqn"])  # The check of an older version must not stand in the way.
        variables = cells(CART)
        given = designer._arguments()
        assert type(given["env"]()) is variables["Cart"]
        assert given["callbacks"] == [variables["effort"]]


@pytest.mark.parametrize("made", ["Cart(3)", "partial(Cart, 3)"])
def test_what_was_made_from_an_older_class_gets_a_warning(cells, made):
    designer = cells(f"short = {made}; designer = rlnb.Designer(short)")["designer"]
    choice = designer._environment.choice
    assert not choice.warning()
    cells(CART)
    assert "short was made before Cart was last defined" in choice.warning()
    cells(f"short = {made}")
    assert not choice.warning()


@pytest.mark.parametrize("env", ["Cart(3)", "partial(Cart, np.int64(3))", "lambda: Cart(3)"])
def test_the_code_for_what_has_no_name_fails_to_run(cells, env):
    code = cells(f"designer = rlnb.Designer({env})")["designer"].code
    with pytest.raises(NameError, match="this_runs_env"):
        cells(code)


@pytest.mark.parametrize(
    ("env", "change"), [("short", "short.moves = 4"), ("Cart", CART.replace("-abs", "abs"))]
)
def test_an_earlier_runs_code_uses_a_name_only_while_it_means_the_same(cells, env, change):
    config = new_config(cells("short = Cart(3)")[env], "ppo", {})
    config = dataclasses.replace(config, env=dataclasses.replace(config.env, name=env))
    cells(CART + "short = Cart(3)")  # as after a restart
    assert f"train(\n    {env}," in codegen.call(config)
    cells(change)
    assert "train(\n    this_runs_env," in codegen.call(config)


@pytest.mark.parametrize("value", [np.False_, np.eye(2), float("inf"), abs, tuple(range(40))])
def test_an_earlier_runs_code_never_passes_an_arguments_text_for_its_value(monkeypatch, value):
    code = codegen.call(new_config("CartPole-v1", "ppo", {"env_kwargs": {"option": value}}))
    with pytest.raises(NameError, match="this_runs_env_kwargs"):
        arguments_in(code, monkeypatch)


def test_an_earlier_runs_code_names_the_evaluations_environment_by_its_id(monkeypatch):
    config = new_config("CartPole-v1", "ppo", {"eval_env": "Acrobot-v1", "eval_every": 10})
    assert arguments_in(codegen.call(config), monkeypatch)[2]["eval_env"] == "Acrobot-v1"


def test_the_code_names_what_it_starts_from(cells):
    designer = cells(
        "import pandas as pd\n"
        "table = pd.DataFrame({'x': [0.0, 1.0, 2.0], 'u': [1.0, 0.0, 1.0]})\n"
        "log = rlnb.Dataset.from_table(table, observations=['x'], actions=['u'])\n"
        "designer = rlnb.Designer(Cart)"
    )["designer"]
    fill(designer, start_from="log")
    assert "start_from=log," in designer.code


def test_a_missing_extra_replaces_the_shown_code(cells, monkeypatch):
    monkeypatch.setattr("rlnb.store.events.find_spec", lambda name: None)
    designer = cells("designer = rlnb.Designer(Cart)")["designer"]
    fill(designer, Show__code=True, tensorboard="on")
    assert "pip install tensorboard" in words(designer._source)

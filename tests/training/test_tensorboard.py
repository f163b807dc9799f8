"""Event files, as TensorBoard's own readers see them."""

import pytest
from support.runs import until
from support.written_runs import WrittenRun
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray

import rlnb
from rlnb.config.run import new_config
from rlnb.store import events
from rlnb.store.tables import TableWriter

PPO = rlnb.PPO(n_steps=64, n_epochs=1)


def reader(folder):
    everything = {"scalars": 0, "tensors": 0}
    return EventAccumulator(str(folder), size_guidance=everything).Reload()


def curve(reader, tag):
    return [(event.step, event.value) for event in reader.Reload().Scalars(tag)]


def rows(table, name):
    return [(step, pytest.approx(value)) for step, value in table[["step", name]].values.tolist()]


def test_a_run_writes_as_it_goes_and_a_resume_repeats_nothing(tmp_path):
    options = {"n_envs": 2, "workers": 1, "eval_every": 512, "eval_episodes": 2, "show": False}
    options |= {"callbacks": lambda episode: {"half": episode.length / 2}}
    logs = tmp_path / "logs"
    run = rlnb.start(
        "CartPole-v1", PPO, steps=1e9, folder=tmp_path / "a", tensorboard=logs, **options
    )
    until((logs / "a").exists)
    live = reader(logs / "a")
    until(lambda: "evaluations/reward" in live.Reload().Tags()["scalars"])
    assert run.state == "running"
    run.stop()
    run.resume(run.steps + 512, show=False)

    evaluations = run.evaluations.groupby("step", as_index=False).mean()
    for each in (live, reader(logs / "a")):
        assert curve(each, "episodes/reward") == rows(run.episodes, "reward")
        assert curve(each, "episodes/half") == rows(run.episodes, "half")
        assert curve(each, "updates/critic_loss") == rows(run.updates, "critic_loss")
        assert curve(each, "evaluations/reward") == rows(evaluations, "reward")
    (content,) = live.PluginTagToContent("hparams").values()
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["algorithm.n_steps"].number_value == 64
    assert settings["env"].string_value == "CartPole-v1"


def test_rows_that_a_resume_takes_back_leave_the_files_and_a_running_reader(tmp_path):
    written = WrittenRun(tmp_path / "run").episodes(5, reward=lambda n: 1.0)
    checkpoint = written.tables.marks()
    run = written.episodes(5, reward=lambda n: 2.0).end("failed")
    live = reader(run.to_tensorboard())
    assert len(curve(live, "episodes/reward")) == 10

    (tables := TableWriter(written.store.tables, 2)).go_back_to(checkpoint)
    tables.add("episodes", {"step": 55, "reward": 3.0})
    tables.close()
    files = list(run.to_tensorboard().iterdir())
    assert curve(live, "episodes/reward") == [*((10 * n, 1) for n in range(1, 6)), (55, 3)]
    raw = [v.tag for f in files for e in EventFileLoader(str(f)).Load() for v in e.summary.value]
    assert raw.count("episodes/reward") == 6


def test_a_recording_is_converted_with_its_text_and_arrays(tmp_path):
    with rlnb.record(tmp_path / "run", {"gain": {"p": 2}}, show=False) as log:
        with pytest.raises(RuntimeError, match="still running"):
            log.run.to_tensorboard()
        log.episode(reward=1, length=5, end="<b>*wall*", path=[1, 2, 3], gap=float("nan"))
    found = reader(log.run.to_tensorboard(tmp_path / "logs"))
    assert curve(found, "episodes/reward") == [(5, 1)]
    assert found.Tensors("episodes/end")[0].tensor_proto.string_val == [b"    <b>*wall*"]
    assert '"gain.p": 2' in found.Tensors("settings")[0].tensor_proto.string_val[0].decode()
    assert list(found.PluginTagToContent("histograms")) == ["episodes/path"]


def test_a_histogram_leaves_out_the_gaps_of_its_array(tmp_path):
    with rlnb.record(tmp_path / "run", show=False) as log:
        log.episode(length=5, path=[1, float("nan"), 3])
        log.episode(length=5, path=[float("inf")] * 2)
    events = reader(log.run.to_tensorboard()).Tensors("episodes/path")
    some, none = (make_ndarray(event.tensor_proto) for event in events)
    assert (some[0, 0], some[-1, 1], some[:, 2].sum()) == (1, 3, 2)
    assert not none.any()


def test_two_runs_of_one_name_do_not_share_a_curve(tmp_path):
    runs = [WrittenRun(tmp_path / sweep / "seed=0").episodes(1).end() for sweep in "ab"]
    first, second, again = (run.to_tensorboard(tmp_path / "logs") for run in (*runs, runs[1]))
    assert first != second == again


def test_trouble_in_writing_is_a_warning(tmp_path):
    (tmp_path / "file").touch()
    warnings = []
    with events.following(WrittenRun(tmp_path / "run").store, f"{tmp_path}/file", warnings.append):
        pass
    assert "run.to_tensorboard()" in warnings[0]


def test_wrong_values_and_a_missing_package_are_refused(monkeypatch):
    remote = {"cluster": rlnb.Slurm(host="login"), "workers": 1, "tensorboard": "logs"}
    with pytest.raises(ValueError, match="tensorboard=True"):
        new_config("CartPole-v1", "ppo", remote)
    with pytest.raises(TypeError, match="True, False or a folder"):
        new_config("CartPole-v1", "ppo", {"tensorboard": 1})
    monkeypatch.setattr(events, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match="pip install tensorboard"):
        new_config("CartPole-v1", "ppo", {"tensorboard": True})

"""A trained policy on its way to the plant: closed loops, labels, and the files themselves."""

import ctypes
import re
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from support import exports
from support.exports import RUNNERS, call, check, program, started
from support.tasks import Walk

import rlnb
from rlnb.cli import main
from rlnb.envs import HeatedTank, ODEEnv
from rlnb.envs.labels import labels_of
from rlnb.policy import export
from rlnb.policy.export import FORMATS
from rlnb.policy.labels import Labels

each_format = pytest.mark.parametrize("suffix", FORMATS)


def trained(folder, env, algorithm):
    return rlnb.train(
        env, algorithm, steps=400, workers=1, n_envs=2, seed=0, show=False, folder=folder
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "first-try"
    return trained(folder, HeatedTank, rlnb.SAC(learning_starts=200, batch_size=32))


@pytest.fixture(scope="module")
def policy(run):
    return run.policy()


@pytest.fixture(scope="module")
def episode(policy):
    """Observations from a real episode, and from far outside it."""
    env = HeatedTank()
    seen = [env.reset(seed=1)[0]]
    seen += [env.step(policy(seen[-1]))[0] for _ in range(100)]
    return [*seen, *(seen[9] * factor for factor in (0, -1, 1e-9, 1e9))]


def text_of(path):
    if path.suffix == ".mat":
        return "\n".join("".join(x) for x in scipy.io.loadmat(path)["description"].ravel())
    if path.suffix == ".fmu":
        import fmpy

        return fmpy.read_model_description(path).description
    return path.read_bytes().decode(errors="replace")


@each_format
def test_an_export_acts_alike_says_what_it_is_and_repeats(policy, episode, tmp_path, suffix):
    check(policy, tmp_path / f"tank{suffix}", episode)
    policy.save(tmp_path / "saved")
    again = rlnb.load_policy(tmp_path / "saved").export(tmp_path / "new" / f"tank{suffix}")
    for path in again:
        assert path.read_bytes() == (tmp_path / path.name).read_bytes()
        text = text_of(path)
        assert "Run: first-try, last policy (SAC on HeatedTank, seed 0)" in text
        assert "Sample time: 5.0 s" in text
        assert re.search(r"error, in K\n.*T, in K\n.*power, in W\n.*flow, in kg/s\n", text)
        assert "heat, in W, 0 to 400000" in text


def test_several_policies_in_one_library_close_the_loop(run, policy, tmp_path):
    sources = [policy.export(tmp_path / name)[0] for name in ("pi.c", "2nd try.c")]
    call(
        program("gcc"),
        *exports.STRICT,
        "-shared",
        "-fPIC",
        *sources,
        "-o",
        tmp_path / "both.so",
        "-lm",
    )
    library = ctypes.CDLL(str(tmp_path / "both.so"))
    expected = rlnb.evaluate(policy, HeatedTank, 2).reward.tolist()
    for act in (library.pi_act, library.policy_2nd_try_act):

        def controller(observation, act=act):
            act(observation.ctypes, (action := np.empty(1)).ctypes)
            return action

        assert rlnb.evaluate(controller, HeatedTank, 2).reward.tolist() == pytest.approx(
            expected, rel=1e-5
        )


def test_the_c_builds_for_a_microcontroller_with_no_state_and_only_libm(policy, tmp_path):
    source, built = policy.export(tmp_path / "tank.c")[0], tmp_path / "tank.o"
    target = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"]
    call(program("arm-none-eabi-gcc"), *exports.STRICT, *target, "-c", source, "-o", built)
    symbols = [line.split()[-2:] for line in call("arm-none-eabi-nm", built).decode().splitlines()]
    assert [name for kind, name in symbols if kind not in "rtU"] == ["tank_act"]
    needed = [name for kind, name in symbols if kind == "U" and not name.startswith("__aeabi_")]
    assert [x for x in needed if not re.fullmatch(r"(fmax|fmin|tanh|sqrt|expm1)f?", x)] == []


def test_the_fmu_closes_the_loop_and_holds_its_action(policy, episode, tmp_path):
    import fmpy

    (path,) = policy.export(tmp_path / "tank.fmu")
    variables = [
        (v.causality, v.name, v.unit) for v in fmpy.read_model_description(path).modelVariables
    ]
    assert variables[3:] == [
        ("input", "flow", "kg/s"),
        ("output", "heat", "W"),
        ("parameter", "sample_time", "s"),
    ]
    with started(path) as unit:
        reward = rlnb.evaluate(lambda seen: unit.step(seen, 5), HeatedTank, 1).reward[0]
    assert reward == pytest.approx(rlnb.evaluate(policy, HeatedTank, 1).reward[0], rel=1e-5)

    own = [pytest.approx(policy(seen).tolist(), abs=4) for seen in episode]
    with started(path, start=1000.3) as unit:  # Fifty steps of 0.1 s do not add up to exactly 5 s.
        assert [unit.step(seen, 0.1) for seen in episode[:101]] == [own[0]] * 50 + [
            own[50]
        ] * 50 + [own[100]]
    with started(path) as unit:  # The samples at 5 s and 10 s fall within steps.
        assert [unit.step(seen, 3) for seen in episode[:5]] == [own[i] for i in (0, 1, 1, 3, 3)]
        unit.write(episode[50])  # At 15 s a sample is due, and a master may ask before it steps.
        assert unit.read() == own[50]
        assert unit.step(episode[60], 1) == own[60]
        unit.write(episode[0])
        assert unit.read() == own[60]
    with started(path, sample_time=0) as unit:
        assert [unit.step(seen, 0.1) for seen in episode[:3]] == own[:3]


def test_without_a_compiler_the_fmu_has_sources_that_build(policy, tmp_path, monkeypatch):
    import fmpy

    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.delenv("CC", raising=False)
        with pytest.warns(UserWarning, match="sources but no binary") as caught:
            (path,) = policy.export(tmp_path / "tank.fmu")
    assert caught[0].filename == __file__
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["modelDescription.xml", "sources/tank.c"]
        source = archive.extract("sources/tank.c", tmp_path)
    headers = Path(fmpy.__file__).parent / "c-code"
    call(program("gcc"), *exports.STRICT, f"-I{headers}", "-fsyntax-only", source)


def test_a_relay_with_a_delay(tmp_path):
    env = ODEEnv(
        lambda t, state, action: [action[0] / 1e3 - state[0]],
        initial_state=[1],
        action_choices=[2e3, -500],
        sample_time=0.5,
        delay=2,
        reward=lambda t, state, action: -abs(state[0]),
        state_names=["T"],
        action_names=["heat"],
        units={"T": "°C", "heat": "W"},
    )
    policy = trained(tmp_path / "run", env, rlnb.A2C()).policy()
    header = " ".join(
        policy.export(tmp_path / "relay.c")[1].read_text("utf-8").replace("//", "").split()
    )
    assert "T, in °C 1 heat_pending_1, in W 2 heat_pending_2, in W" in header
    assert "delay of 2 sample(s)" in header
    assert "oldest first. Keep them yourself. Each starts as heat = -500 W." in header
    assert "0 means heat = 2000 W 1 means heat = -500 W" in header
    seen = list(np.random.default_rng(0).normal(0, [3, 3e3, 3e3], (40, 3)))
    outputs = exports.in_fmu(policy.export(tmp_path / "relay.fmu"), seen).tolist()
    assert outputs == [[policy(x), (2e3, -500)[policy(x)]] for x in seen]
    assert len({choice for choice, _ in outputs}) == 2


@each_format
def test_names_stay_text(policy, episode, tmp_path, suffix):
    names = (
        "a */ b /* \"c\" 'd' <&> {e} %s",
        "line\nbreak\r\0\u202e",
        "ends in \\",
        "trigraph ??/",
    )
    units = {names[0]: "°C\n%{", "ends in \\": '"""\\'}
    labels = Labels(0.1, names, (names[0],), (), units)
    odd = rlnb.Policy(replace(policy.spec, labels=labels, origin="coding: nothing\n#error \\"))
    paths = odd.export(tmp_path / f'1 "tank" it\'s é{suffix}')
    exports.assert_same_actions(policy, episode[:1], RUNNERS[suffix](paths, episode[:1]))
    assert names[0] in text_of(paths[0])


def test_the_mat_file_has_the_arrays_and_the_function_a_name_that_matlab_takes(
    policy, episode, tmp_path
):
    assert policy.export(tmp_path / "end.mat")[1].name == "end_policy.m"
    check(policy, tmp_path / "max.mat", episode[:1])
    code = "p = load('max.mat'); assert(all(cellfun(@isvarname, fieldnames(p))));"
    code += "fprintf('%g %s %s %.9g', p.sample_time, p.observation_names{2},"
    code += "p.action_units{1}, p.layer_0_weights(3, 2))"
    weight = policy.spec.layers[0].weights[1, 2]
    assert exports.octave(code, tmp_path) == f"5 T W {weight:.9g}"


def test_a_failed_export_changes_nothing(policy, tmp_path, monkeypatch):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def full_disk(path, data, replace=export.replace):
        if path.suffix == ".c":
            raise OSError("no space left")
        replace(path, data)

    rlnb.Policy(replace(policy.spec, origin="an older run")).export(tmp_path / "old.c")
    (tmp_path / "plant.m").write_text("% the user's own model")
    before = contents()
    with pytest.raises(FileExistsError, match=r"plant\.m exists and rlnb did not write it"):
        policy.export(tmp_path / "plant.mat")
    with pytest.raises(ValueError, match=r"End it in \.c, \.fmu, \.onnx, \.mat or \.py"):
        policy.export(tmp_path / "tank.cpp")
    monkeypatch.setenv("CC", program("false"))
    with pytest.raises(RuntimeError, match="could not build the binary"):
        policy.export(tmp_path / "tank.fmu")
    monkeypatch.setattr(export, "replace", full_disk)
    for name in ("old.c", "new.c"):
        with pytest.raises(OSError, match="no space left"):
            policy.export(tmp_path / name)
    for package, name in (("onnx", "tank.onnx"), ("fmpy", "tank.fmu")):
        monkeypatch.setitem(sys.modules, package, None)
        with pytest.raises(ImportError, match=f"Run: pip install {package}"):
            policy.export(tmp_path / name)
    assert contents() == before


def test_save_under_an_export_s_suffix_warns_and_saves(policy, episode, tmp_path):
    with pytest.warns(UserWarning, match=r"safetensors file.*policy\.export\("):
        policy.save(tmp_path / "tank.MAT")
    assert rlnb.load_policy(tmp_path / "tank.MAT")(episode[0]) == policy(episode[0])


def test_the_command_line(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert (
        main(["export", str(run.folder), "-o", "tank.c", "-o", "tank.py", "--which", "best"]) == 0
    )
    assert capsys.readouterr().out.split() == ["tank.c", "tank.h", "tank.py"]
    run.policy("best").save("saved")
    assert main(["export", "saved", "-o", "again/tank.c"]) == 0
    assert Path("again/tank.c").read_bytes() == Path("tank.c").read_bytes()
    for mistake, message in (
        ("saved --which best", "is a file"),
        (f"{run.folder} --which 7", "Choose"),
    ):
        assert main(["export", *mistake.split(), "-o", "no.c"]) == 2
        assert message in capsys.readouterr().err


def test_a_label_that_fails_is_passed_over():
    class Shy(Walk):
        @property
        def units(self):
            raise RuntimeError("not before reset()")

    assert labels_of(Shy()) == Labels()

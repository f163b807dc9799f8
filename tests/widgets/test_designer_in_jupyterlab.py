"""The Designer in real JupyterLab, while the user edits cells."""

import pytest
from playwright.sync_api import expect
from support.browser import DesignerForm, has_curves, until
from support.cells import CART

import rlnb

pytestmark = pytest.mark.release


def small_runs(form, steps=400):
    form.turn_to("Agent")
    form.entry("agent").select_option("A2C")
    form.turn_to("Training")
    form.fill(steps=str(steps), workers="1", n_envs="2", seed="0")


def finished(root, count):
    """The newest run, once there are `count` and it has finished."""
    until(lambda: len(rlnb.list_runs(root)) >= count, "a new run")
    run = rlnb.list_runs(root)[-1].wait()
    assert len(rlnb.list_runs(root)) == count
    return run


def test_train_takes_the_class_as_it_is_now_and_a_run_resumes(lab, open_notebook):
    notebook = open_notebook(CART, "rlnb.Designer(Cart, root='edited')")
    notebook.run(0, 1)
    form = DesignerForm(notebook)
    small_runs(form)
    form.fill(track="place, place:max")
    expect(form.page).to_contain_text("track names 'place' twice")
    form.fill(track="")
    form.turn_to("Agent")
    form.fill(hidden="[16 8]")
    for count, reward in enumerate([1, 2], start=1):
        notebook.edit(0, CART.replace("-abs(self.place)", str(reward)) + "print('defined')")
        notebook.result(0)
        form.page.get_by_role("button", name="Train").dblclick()
        run = finished(lab.folder / "edited", count)
        assert set(run.episodes.reward) == {5 * reward}
    assert run.settings["algorithm"]["hidden"] == [16, 8]
    expect(form.page.locator("select[multiple] option").first).to_contain_text("Cart(step #2)")

    expect(form.entry("up to step")).to_have_value("800")
    form.fill(**{"up to step": "10000000"})
    for _ in range(2):
        steps = run.steps
        form.press("Resume")
        until(lambda: run.steps > steps, "training to go on")  # noqa: B023
        form.press("Stop")
        expect(form.page.locator("select[multiple]")).to_contain_text("stopped")
    until(lambda: has_curves(notebook.picture(1)), "curves")
    notebook.screenshot("designer-stopped")

    form.turn_to("Agent")
    form.entry("agent").select_option("SAC")
    for env, agent_fits in [("CartPole-v1", False), ("Cart", True)] * 2:
        form.turn_to("Environment")
        form.entry("environment").select_option(env)
        expect(form.page).to_contain_text(f"{env} with PPO: ready to train")
        form.turn_to("Agent")
        expect(form.page.get_by_text("SAC cannot take")).to_have_count(int(not agent_fits))
        expect(form.entry("agent")).to_have_value("SAC")
        notebook.screenshot(f"designer-agent-{env}")


def test_instances_go_by_their_names_and_environments_are_compared_apart(lab, open_notebook):
    cells = [
        CART + "from functools import partial\nshort, long = Cart(4), Cart(9)",
        "rlnb.sweep(rlnb.envs.Maze, 'a2c', seeds=1, steps=400, folder='named/swept', show=False)\n"
        "rlnb.Designer(short, long, partial(Cart, 7), Cart(6), callbacks=effort, root='named')",
        "",
    ]
    notebook = open_notebook(*cells, height=1800)
    notebook.run(0, 1)
    form = DesignerForm(notebook)
    small_runs(form)
    for count, (name, moves) in enumerate([("short", 4), ("long", 9)], start=1):
        form.turn_to("Environment")
        form.entry("environment").select_option(name)
        form.press("Train")
        assert set(finished(lab.folder / "named", count).episodes.length) == {moves}
        form.turn_to("Training")
        form.entry("effort").select_option("off")

    form.turn_to("Runs")
    expect(form.page.locator("select[multiple]")).to_contain_text("sweep · A2C on Maze")
    form.press("Compare all")
    expect(form.page.locator("img.rlnb-picture")).to_have_count(2)
    mazes, carts = form.page.locator("table").all_inner_texts()
    assert "short" in carts
    assert "long" in carts
    assert "Cart" not in mazes
    assert "=None" not in form.page.inner_text()
    for picture in form.page.locator("img.rlnb-picture").all():
        assert has_curves(notebook.screenshot("comparison", picture))
    notebook.screenshot("designer-compare")

    form.turn_to("Environment")
    form.press("Show code")
    code = form.page.locator(".rlnb-code pre")
    for name, shown, outcome in [
        ("Cart #1", "partial(Cart, 7)", "{7}"),
        ("Cart #2", "this_runs_env", "name 'this_runs_env' is not defined"),
    ]:
        form.entry("environment").select_option(name)
        expect(code).to_contain_text(shown)
        notebook.edit(2, code.inner_text() + "\nprint(set(run.episodes.length))")
        notebook.run(2)
        expect(notebook.output(2)).to_contain_text(outcome)

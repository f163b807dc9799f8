from rlnb.figures.panels import View
from rlnb.figures.picture import Picture
from rlnb.store.folder import Status
from rlnb.widgets.controls import Controls

FRAME = Picture(b"", 1, {"reward": True, "entropy": False})


def test_the_controls_make_the_view_and_keep_the_users_choice_of_panels():
    views = []
    controls = Controls(views.append, print, steers=True)
    controls.offer(FRAME)
    assert not views
    controls.x.value, controls.smoothing.label, controls.by_worker.value = "time", "none", True
    reward, entropy = controls.widget.children[1].children
    reward.value, entropy.value = False, True
    controls.offer(FRAME)  # a frame from before the clicks
    assert views[-1] == View("time", 1, True, {"reward": False, "entropy": True})
    assert (reward.value, entropy.value) == (False, True)


def test_a_recorded_run_has_no_pause_or_stop():
    controls = Controls(print, print, steers=False)
    row = controls.widget.children[0].children
    assert controls.save in row
    assert not {controls.pause, controls.stop} & set(row)


def test_resume_asks_for_a_new_total_only_once_the_old_one_is_reached():
    actions = []
    controls = Controls(print, actions.append, steers=True)
    controls.follow(Status("stopped", steps=400), 1000, [], enabled=True)
    assert controls.resume_options == {}
    controls.follow(Status("finished", steps=1024), 1000, [], enabled=True)
    assert controls.resume_options == {"steps": 2000}
    controls.total.value = 5000
    controls.follow(Status("finished", steps=1024), 1000, [], enabled=True)
    controls.pause.click()
    controls.pause.click()
    assert (actions, controls.resume_options) == (["resume"], {"steps": 5000})

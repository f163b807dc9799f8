import html
import re

import pytest
from support.written_runs import SETTINGS, WrittenRun

from rlnb.store.failure import Failure, failure_to_json
from rlnb.store.folder import Status
from rlnb.widgets.summary import FailureCounts, headline, remarks

FAILURE = Failure("environment", "ValueError: too hot", "Cool it.", worker=1, traceback="in step")


def summary(settings, status, causes, diagnose=True):
    return headline(settings, status) + remarks(settings, status, causes, diagnose=diagnose)


def words(settings=SETTINGS, causes=(), diagnose=True, **status):
    markup = summary(settings, Status(**{"state": "running", **status}), causes, diagnose=diagnose)
    return html.unescape(re.sub("<[^>]*>", "", markup))


def test_progress_has_the_time_left():
    shown = words(steps=4000, episodes=31, speed=20, time=200)
    assert "PPO on Toy · Running · 2 workers, 8 environments" in shown
    assert "4,000 of 10,000 steps · 31 episodes · 20 steps/s" in shown
    assert "about 5 min left" in shown


@pytest.mark.parametrize(("learning", "hinted"), [(9, True), (1, False)])
def test_the_hint_comes_only_when_learning_takes_most_time(learning, hinted):
    shown = words(collect_seconds=10 - learning, learn_seconds=learning)
    assert ("More workers would not help" in shown) == hinted


def test_it_says_why_there_are_no_episodes():
    assert re.search("No episode has ended in 5,000 steps.*time limit", words(steps=5000, time=9))
    assert "No episode" not in words(steps=5000, time=9, episodes=1)


def test_notes_and_the_reason_for_queueing_are_shown():
    shown = words(state="queued", reason="Waiting for nodes.", notes={"n_envs": "Raised to 9."})
    assert "Waiting for nodes." in shown
    assert "Raised to 9." in shown


def test_a_failure_is_diagnosed_unless_the_error_follows_below():
    full = words(state="failed", failure=FAILURE)
    assert all(line.strip() in full for line in str(FAILURE).splitlines())
    brief = words(state="failed", failure=FAILURE, diagnose=False)
    assert FAILURE.summary in brief
    assert "Cool it." not in brief


def test_survived_failures_are_counted_by_cause(tmp_path):
    written = WrittenRun(tmp_path / "run")
    causes = FailureCounts(written.store)
    for message in ["reward is 3e+20.", "KeyError: 'a'", "reward is -7.5e+16."]:
        written.tables.add("failures", failure_to_json(Failure("environment", message)))
        written.set()
        shown = words(causes=causes.read())
    assert "3 failures" in shown
    assert re.search(r"2 . The environment failed: reward is 3e\+20.\s+1 . .*KeyError", shown)


def test_users_text_is_neither_html_nor_mathematics():
    nasty = "<img src=x> $a$"
    status = Status(
        "failed", notes={"rule": nasty}, failure=Failure("callback", f"{nasty}\n{nasty}")
    )
    markup = summary({**SETTINGS, "env": {"name": nasty}}, status, [(nasty, 2)])
    assert "<img" not in markup
    assert "$a$" not in markup
    assert markup.count("&lt;img") == 5


def test_a_recorded_run_needs_no_settings():
    shown = words({"recorded": True, "env": "mine", "steps": "many"}, steps=70, episodes=1)
    assert "Recorded run · Running" in shown
    assert "70 steps · 1 episode" in shown

import io
import itertools
import logging
import shutil
import subprocess
import sys
import threading
import warnings

import matplotlib as mpl
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image
from support.needs import require
from support.written_runs import WrittenRun

from rlnb.figures import check_panels
from rlnb.figures.blitting import PanelCanvas
from rlnb.figures.panels import View
from rlnb.figures.run_figure import RunFigure
from rlnb.panels import Curve, Heatmap, Histogram, Paths, Scatter
from rlnb.store.tables import TableWriter

STATISTICS = {
    "keys": lambda n: n % 4,
    "outcome": lambda n: "goal" if n >= 50 else "wall",
    "visits": lambda n: np.array([[n, 0, 0], [0, 0, 1]]),
    "path": lambda n: np.arange(20).reshape(10, 2) + n,
    "final": lambda n: [n, -n],
}


@pytest.fixture
def written(tmp_path):
    return WrittenRun(tmp_path / "run")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    written = WrittenRun(tmp_path_factory.mktemp("run"))
    for step, reward in [(300, 1), (300, 3), (900, 8)]:
        written.tables.add("evaluations", {"step": step, "reward": reward})
    return written.episodes(50, **STATISTICS).episodes(50, **STATISTICS).end()


def titles(figure):
    return [ax.get_title("left") for ax in figure.axes]


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def message(ax):
    return " ".join(ax.texts[0].get_text().split())


def panel(run, which, **view):
    return run.plot([which], **view).axes[0]


def test_the_default_panels_are_labelled_and_nothing_overlaps(run):
    figure = run.plot()
    assert titles(figure) == [
        *("Episode reward", *STATISTICS, "Episode length", "Critic's estimate"),
        *("Actor loss", "Critic loss", "Worker speed", "Time spent"),
    ]
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)
    figure.draw_without_rendering()
    for one, other in itertools.combinations([ax.get_tightbbox() for ax in figure.axes], 2):
        assert not one.overlaps(other)
    for ax in filter(lambda ax: ax.get_legend(), figure.axes):
        legend = ax.get_legend().get_window_extent()
        assert legend.y0 >= ax.bbox.y1
        assert legend.x1 <= ax.bbox.x1 + 10


def test_the_users_statistics_come_first_when_room_is_short(written):
    written.episodes(3, **{f"s{i}": float for i in range(14)})
    offered = RunFigure(written.store).frame(View()).panels
    shown = [key for key in offered if offered[key]]
    assert shown == ["Episode reward", *(f"s{i}" for i in range(11))]
    assert {"s13", "Critic loss", "entropy", "Time spent"} <= offered.keys()


def test_the_reward_panel_has_episodes_average_and_evaluations(run):
    drawn, reward = lines(panel(run, "reward", smoothing=20)), run.episodes.reward
    assert list(drawn["episode"].get_ydata()) == list(reward)
    assert drawn["mean of 20"].get_ydata()[-1] == pytest.approx(reward[-20:].mean())
    assert drawn["evaluation"].get_xydata().tolist() == [[300, 2], [900, 8]]


@pytest.mark.parametrize(
    ("x", "episode", "evaluation"), [("steps", 1000, 900), ("episodes", 99, 89), ("time", 2, 1.8)]
)
def test_each_x_axis_serves_every_table(run, x, episode, evaluation):
    drawn = lines(panel(run, "reward", x=x))
    assert drawn["episode"].get_xdata()[-1] == episode
    assert drawn["evaluation"].get_xdata()[-1] == evaluation
    assert lines(panel(run, "critic_loss", x=x))["update"].get_xdata()[-1] == episode


def test_each_worker_has_a_colour_of_its_own(run):
    drawn = lines(panel(run, "keys", by_worker=True, smoothing=2))
    assert (drawn["worker 0"].get_ydata()[-1], drawn["1"].get_ydata()[-1]) == (1, 2)
    assert drawn["worker 0"].get_color() != drawn["1"].get_color()


def test_only_sac_says_that_q0_counts_entropy(run, tmp_path):
    sac = WrittenRun(tmp_path / "sac", algorithm={"name": "sac"}).episodes(3).end()
    assert {"Q0", "discounted reward"} <= lines(panel(run, "q0")).keys()
    assert "Q0, with entropy" in lines(panel(sac, "q0"))


def test_strings_are_shares_over_time(run):
    wall, goal = panel(run, "outcome").collections
    assert (wall.get_label(), goal.get_label()) == ("wall", "goal")
    assert wall.get_paths()[0].contains_point((200, 90))
    assert goal.get_paths()[0].contains_point((900, 10))


def test_panels_of_recent_episodes_show_their_values(run):
    dots = panel(run, Scatter("final", last=2)).collections[0]
    assert dots.get_offsets().tolist() == [[98, -98], [99, -99]]
    groups = panel(run, Scatter("keys", "length", color="outcome")).collections
    assert [(g.get_label(), len(g.get_offsets())) for g in groups] == [("wall", 50), ("goal", 50)]
    assert [bar.get_height() for bar in panel(run, Histogram("keys")).patches] == [25] * 4
    assert [b.get_height() for b in panel(run, Histogram("outcome", last=60)).patches] == [50, 10]
    mean = panel(run, Heatmap("visits", last=3)).images[0].get_array()
    assert mean.tolist() == [[98, 0, 0], [0, 0, 1]]
    assert panel(run, Heatmap("final", last=2)).images[0].get_array()[1].tolist() == [-98, -99]
    paths = panel(run, Paths("path", last=3)).collections[0].get_segments()
    assert [path[0].tolist() for path in paths] == [[97, 98], [98, 99], [99, 100]]


def test_a_curve_takes_several_names_and_a_log_axis(run):
    ax = panel(run, Curve(["critic_loss", "entropy"], log=True, title="Both"))
    assert (ax.get_title("left"), ax.get_yscale()) == ("Both", "log")
    assert ax.get_ylim() == pytest.approx((0.1, 10))
    assert {"critic_loss", "entropy"} <= lines(ax).keys()


def test_a_function_gets_the_episodes_and_one_that_raises_spoils_only_its_place(run):
    def mistaken(ax, episodes):
        ax.twinx().plot(episodes.rewrd)

    def bad_label(ax, episodes):
        ax.set_xlabel(r"$\nonsense$")

    figure = run.plot([mistaken, bad_label, lambda ax, episodes: ax.plot(episodes.step)])
    figure.savefig(io.BytesIO())
    first, second, third = figure.axes
    assert "no attribute 'rewrd'" in message(first)
    assert "ax.twinx()" in message(first)
    assert "nonsense" in message(second)
    assert len(third.lines[0].get_ydata()) == 100


@pytest.mark.parametrize(
    ("which", "words"),
    [
        ("rewrd", "Did you mean 'reward'?"),
        (Heatmap("keys"), "needs arrays, but 'keys' holds numbers"),
        (Scatter("outcome", "keys"), "needs numbers, but 'outcome' holds text"),
        (Scatter("keys", "entropy"), "another table"),
        (Curve("visits"), "'visits' holds arrays"),
    ],
)
def test_a_panel_that_does_not_fit_says_why(run, which, words):
    assert words in message(panel(run, which))


def test_names_stay_plain_text(written):
    name = r"_$\bad{$ <b>"
    run = written.episodes(5, **{name: float, "why": lambda n: name}).end()
    figure = run.plot([name, "why", Curve([name, "reward"]), Histogram(name), Scatter(name, name)])
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    assert all(ax.axison for ax in figure.axes)
    assert len(figure.axes[2].get_legend().texts) == 2
    assert svg.getvalue().count(r"_$\bad{$ &lt;b&gt;") >= 8


def test_missing_and_odd_values_are_gaps(written):
    odd = [1.0, None, float("nan"), "two", [1, 2], True]
    run = written.episodes(6, odd=odd.__getitem__).end()
    assert lines(panel(run, "odd"))["episode"].get_xydata().tolist() == [[10, 1], [60, 1]]


def test_a_spike_shows_among_many_episodes(written):
    run = written.episodes(10_000, force=lambda n: 50 * (n == 4321)).end()
    outline = panel(run, "force").collections[0].get_paths()[0].vertices
    assert len(outline) < 1000
    assert outline[outline[:, 1].argmax()] == pytest.approx([43_210, 50], rel=0.01)


def test_a_run_without_episodes_says_so(written):
    assert message(written.run.plot().axes[0]) == "No episode has ended yet."


def test_a_recorded_run_shows_only_what_it_has(tmp_path):
    written = WrittenRun(tmp_path / "run", {"recorded": True})
    written.tables.add("episodes", {"episode": 0, "step": 0, "time": 0.1, "score": 2})
    written.tables.add("updates", {"step": 5, "time": 0.1, "score": 1, "spread": 3})
    figure = written.end().plot()
    assert titles(figure) == ["score", "updates.score", "spread"]
    assert all(ax.lines for ax in figure.axes)


def test_a_recorded_run_without_steps_is_plotted_by_episode(tmp_path):
    written = WrittenRun(tmp_path / "run", {"recorded": True})
    for episode in range(3):
        written.tables.add("episodes", {"episode": episode, "step": 0, "score": 2})
    (ax,) = written.end().plot().axes
    assert (ax.get_xlabel(), list(ax.lines[0].get_xdata())) == ("episodes", [0, 1, 2])


def test_a_figure_shows_once_and_leaves_matplotlib_as_it_was(run):
    before = dict(mpl.rcParams)
    figure = run.plot(["reward"])
    assert DisplayFormatter().format(figure)[0].keys() == {"image/png", "text/plain"}
    assert figure.canvas.manager is None
    assert dict(mpl.rcParams) == before


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(picture.png)))


def test_frames_keep_their_axes_and_look_as_if_drawn_afresh(written, monkeypatch):
    panels = ["outcome", "time spent"]
    board = RunFigure(written.store, panels)
    board.frame(View())
    written.episodes(60, **STATISTICS)
    before = board.frame(View())
    assert board.frame(View()) is None
    written.episodes(2, outcome=lambda n: "trap")
    afresh = RunFigure(written.store, panels).frame(View())
    monkeypatch.setattr("time.monotonic", lambda: 1e12)  # no panel rests
    monkeypatch.delattr(PanelCanvas, "_draw_axes")
    after = board.frame(View())
    assert (pixels(after) != pixels(before)).any()
    assert (pixels(after) == pixels(afresh)).all()


@pytest.mark.parametrize("total", [None, 100, 10**6])
def test_a_live_axis_stays_put_between_frames_whatever_the_total(tmp_path, total):
    written = WrittenRun(tmp_path / "run", steps=total)
    boards = (RunFigure(written.episodes(count).run._store, ["reward"]) for count in (800, 5))
    limits = [board.figure(View(live=True)).axes[0].get_xlim() for board in boards]
    assert limits[0] == limits[1]
    assert 8050 <= limits[1][1] < 2 * 8050


def test_a_resting_panel_catches_up_when_the_run_is_paused(written, monkeypatch):
    board = RunFigure(written.episodes(5).store, [Histogram("reward")])
    before = board.frame(View())
    written.episodes(50)
    board.frame(View())
    monkeypatch.setattr("time.monotonic", lambda: 1e12)
    assert (pixels(board.frame(View())) != pixels(before)).any()


def test_a_statistic_gets_its_panel_when_it_first_appears(written):
    board = RunFigure(written.episodes(3).store)
    assert "late" not in board.frame(View()).panels
    written.episodes(3, late=float)
    assert board.frame(View()).panels["late"]
    assert not board.frame(View(switched={"late": False})).panels["late"]


def test_rows_that_a_resume_supersedes_leave_the_picture(written):
    marks = written.episodes(5).tables.marks()
    board = RunFigure(written.episodes(5).store, ["reward"])
    assert len(lines(board.figure(View()).axes[0])["episode"].get_xdata()) == 10
    resumed = TableWriter(written.store.tables, 2)
    resumed.go_back_to(marks)
    resumed.close()
    assert len(lines(board.figure(View()).axes[0])["episode"].get_xdata()) == 5


@pytest.mark.parametrize(
    ("panels", "error", "words"),
    [
        ("reward", TypeError, "in a list"),
        ([], ValueError, "empty"),
        ([3], TypeError, "3 is not a panel"),
        ([Histogram], TypeError, "Histogram needs a statistic"),
        ([lambda episodes: None], TypeError, "two arguments"),
        ([lambda ax, episodes, lock=threading.Lock(): None], TypeError, "cannot be sent"),  # noqa: B008
    ],
)
def test_bad_panels_are_refused(panels, error, words):
    with pytest.raises(error, match=words):
        check_panels(panels)


@pytest.mark.parametrize(
    ("view", "words"), [({"x": "step"}, "Did you mean 'steps'"), ({"smoothing": 0}, "at least 1")]
)
def test_a_bad_view_is_refused(run, view, words):
    with pytest.raises(ValueError, match=words):
        run.plot(**view)


def test_bad_settings_of_a_panel_are_refused():
    with pytest.raises(ValueError, match="bins must be a whole number"):
        Histogram("reward", bins=0)
    with pytest.raises(TypeError, match="name of a statistic"):
        Scatter([1, 2], [3, 4])


def test_checking_panels_loads_nothing_heavy():
    code = (
        "import sys, rlnb.panels, rlnb.figures, rlnb.widgets;"
        "rlnb.figures.check_panels([rlnb.panels.Curve('a'), lambda ax, episodes: 0]);"
        "print({'matplotlib', 'pandas', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_chinese_and_japanese_names_are_drawn_with_an_installed_font(written, caplog):
    installed = shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"])
    require(installed, "no Chinese font is installed")
    figure = written.episodes(20, 温度=float, かな=float).end().plot(["温度", "かな"])
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each box that it draws
        for kind in ("png", "pdf"):
            figure.savefig(io.BytesIO(), format=kind)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_panel_takes_all_its_statistics_from_one_table(written):
    written.tables.add(
        "evaluations", {"step": 9, "reward": 1, "x": [1, 2], "y": [3, 4], "end": "a"}
    )
    run = written.episodes(2, x=lambda n: [5, 6], y=lambda n: [7, 8]).end()
    (path,) = panel(run, Paths("evaluation.x", "y")).collections[0].get_segments()
    assert path.tolist() == [[1, 3], [2, 4]]
    assert "another table" in message(panel(run, Paths("x", "evaluation.y")))
    (dots,) = panel(run, Scatter("evaluation.x", color="evaluation.end")).collections
    assert dots.get_label() == "a"


@pytest.mark.parametrize("by_worker", [False, True])
def test_the_legend_has_room_for_evaluation_and_baseline(written, by_worker):
    for table in ("evaluations", "baseline"):
        written.tables.add(table, {"step": 300, "reward": 1})
    run = written.episodes(300, worker=lambda n: n % 4).end()
    figure = run.plot(["reward", "length", "q0"], by_worker=by_worker)
    figure.draw_without_rendering()
    legend = figure.axes[0].get_legend()
    assert [text.get_text() for text in legend.texts][-2:] == ["evaluation", "baseline"]
    assert legend.get_window_extent().x1 <= figure.bbox.width / 3

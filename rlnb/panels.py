"""Panels for `show=`, `run.show` and `run.plot`.

A panel is a statistic's name, one of the classes here, or any function `(ax, episodes)` that
draws the DataFrame of episodes on matplotlib axes:

    run.plot(["reward", Histogram("length"), Scatter("length", "reward")])
"""

from rlnb.figures.panels import Curve, Heatmap, Histogram, Paths, Scatter

__all__ = ["Curve", "Heatmap", "Histogram", "Paths", "Scatter"]

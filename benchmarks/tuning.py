"""Does `tune` find settings that solve CartPole from a poor start, and what does pruning save?

python benchmarks/tuning.py [FOLDER]

Given a folder, it goes on with the study in it.
"""

import sys
import tempfile
from statistics import median

from common import print_machine, print_table, score

import rlnb

ENV, STEPS, TRIALS, SOLVED = "CartPole-v1", 20_000, 30, 475
POOR = rlnb.PPO(learning_rate=1e-5, gamma=0.9)


def study(folder, trials=TRIALS, **options):
    # One trial at a time, so that the study does not depend on which ends first.
    return rlnb.tune(ENV, POOR, trials=trials, steps=STEPS, n_jobs=1, folder=folder, **options)


def report(result):
    table = result.table()
    print(table.to_string(float_format="{:.3g}".format), result, result.best, sep="\n\n")
    rows = []
    for name in ("defaults", result.difference.a):
        number = 0 if name == "defaults" else int(name.split()[1])
        runs = [r for r in result.finals.runs if r.folder.name.startswith(f"trial={number:03}")]
        scores = [score(run.policy(), ENV) for run in runs]
        solved = f"{sum(each >= SOLVED for each in scores)} of {len(scores)}"
        rows.append([name, f"{median(scores):.0f}", f"{min(scores):.0f}", solved])
    print_table(["on fresh seeds", "median", "worst", "solved"], rows)
    pruned = table[table.state == "pruned"]
    saved = (STEPS - pruned.trained).clip(lower=0).sum()
    share = saved / (table.trained.sum() + saved)
    print(f"{len(pruned)} of {TRIALS} trials were pruned, saving {saved:,} steps ({share:.0%}).")


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        report(study(sys.argv[1] if sys.argv[1:] else scratch))

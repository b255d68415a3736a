"""The figures of the papers' experiments. Curves come from the records, and pictures from a run's folder."""

import textwrap

import numpy as np
import pandas as pd
from records import curve
from tables import cases_with_rows
from trial import folder_of

import torchbeast_ext
from torchbeast_ext.analysis import plot
from torchbeast_ext.analysis.episodes import episodes
from torchbeast_ext.analysis.figures import figure
from torchbeast_ext.analysis.groups import Group
from torchbeast_ext.analysis.runs import Run

LEVELS, MAX_FRAMES = 3, 6  # in the figure of sub-goals


def draw(name, cases, recorded, runs, folder):
    """Yields the files that it writes."""
    if cases[0].updates:
        groups = [Group(c.task, c.variant, list(map(as_run, rows))) for c, rows in cases_with_rows(name, recorded)]
        yield plot.draw(groups, folder / f"{name}.png")
        if name == "thesis-seven-rooms":
            yield plot.draw(groups, folder / f"{name}-bonus.png", y="intrinsic_reward")
    if name == "csg-frames" and (run := folder_of(cases[0], 1, runs)).exists():
        yield subgoal_frames(torchbeast_ext.load(run), folder / f"{name}.png")
    for case in cases if name == "future-work" else ():
        if case.task == cases[-1].task and (run := folder_of(case, 1, runs)).exists():
            torchbeast_ext.coverage(run, episodes=4, out=(path := folder / f"coverage-{case.variant.lower()}.png"))
            yield path


def as_run(row):
    returns, bonus = (np.array(curve(row, name)) for name in ("return", "bonus"))
    frames = np.linspace(0, int(row["frames"]), len(returns) + 1)[1:]
    return Run(
        row["seed"],
        pd.DataFrame({"frames": frames, "recent_return": returns, "intrinsic_reward": np.resize(bonus, len(frames))}),
    )


def subgoal_frames(agent, path):
    """For the first evaluation levels: the frame at which each sub-goal is set, and the last."""
    stories = []
    for episode in episodes(agent, LEVELS):
        story, core = [], episode.env.unwrapped
        while not episode.over:
            choosing = episode.choosing
            episode.decide()
            if choosing:
                story.append((core.get_frame(True, 24), f"step {episode.steps}: {episode.subgoals[-1].text}"))
            episode.advance()
        last = core.get_frame(True, 24), f"step {episode.steps}: return {episode.total_reward:.2f}"
        stories.append([*story[: MAX_FRAMES - 1], last])
    across = max(map(len, stories))
    with figure(path, 1.7 * across, 1.9 * LEVELS) as drawn:
        for row, story in enumerate(stories):
            for column, (picture, caption) in enumerate(story):
                axes = drawn.add_subplot(LEVELS, across, row * across + column + 1, xticks=[], yticks=[])
                axes.imshow(picture)
                axes.set_xlabel(textwrap.fill(caption, 26))
    return path

"""Records the finished runs of experiments, and prints their tables beside the papers' figures. It trains nothing.

With --publish the records are those in results/, and the tables and figures in docs/ are made again from them.
"""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import records
from records import EXPERIMENTS, KEY, ROOT, UPSTREAM, key_of, points_of

from torchbeast_ext.analysis import plot
from torchbeast_ext.analysis.groups import Group, interval
from torchbeast_ext.analysis.runs import Run, find_runs
from torchbeast_ext.cli.shell import command
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.errors import UsageError, unknown
from torchbeast_ext.system.fingerprints import release

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
Cells = Callable[[pd.DataFrame], dict[str, str]]  # from the rows of one case


def with_cases(name: str, recorded: pd.DataFrame, quick: bool = False) -> pd.DataFrame:
    """The rows that the config asks for, in its order and with what it says of them. Upstream's follow."""
    plan = pd.DataFrame(map(records.plan_of, points_of(name, quick)))
    ours = plan.merge(recorded, on=KEY)
    theirs = recorded[recorded.variant == UPSTREAM].assign(goal=plan.goal[0], published="")
    rows = pd.concat([ours.assign(changed=ours.case != ours.asked), theirs], ignore_index=True)
    telling = [part for part in ("task", "variant") if plan[part].nunique() > 1] or ["variant"]
    return rows.assign(run=[", ".join(parts) for parts in rows[telling].to_numpy()])


def short(frames: float) -> str:
    return "–" if not np.isfinite(frames) else f"{frames / 1e6:.2f}M" if frames >= 1e6 else f"{frames / 1e3:.0f}k"


def figure(middle: float, low: float = 0, high: float = 0, digits: int = 2) -> str:
    texts = [f"{value:.{digits}f}" for value in (middle, low, high)]
    return "–" if np.isnan(middle) else texts[0] if texts[1] == texts[2] else "{} ({} to {})".format(*texts)


def spread(values: pd.Series, digits: int = 2) -> str:
    return figure(values.median(), values.min(), values.max(), digits)


def each_seed(rows: pd.DataFrame) -> str:
    """A run that missed its goal shows the return that it ended with, in brackets."""
    return ", ".join(rows.solved_at.map(short).where(rows.solved_at > 0, "[" + rows.train_return.map(figure) + "]"))


def to_the_goal(rows: pd.DataFrame) -> dict[str, str]:
    return {
        "Return": rows.goal.iloc[0],
        "Frames to reach it": short(rows.solved_at.fillna(np.inf).median()).replace("–", "not reached"),
        "Each seed": each_seed(rows),
        "Trained for": short(rows.frames.median()),
        "Return on fresh seeds": spread(rows.eval_return, 3),
        "Published": rows.published.iloc[0],
    }


def at_the_end(rows: pd.DataFrame) -> dict[str, str]:
    returns = rows.train_return.to_numpy(float)
    low, high = interval(returns) if len(rows) > 1 else (0, 0)
    return {
        "Frames": short(rows.frames.median()),
        "Return": figure(returns.mean(), low, high, 3),
        "Each seed": ", ".join(map(figure, returns)),
        "Published": rows.published.iloc[0],
        "To reach": rows.goal.iloc[0],
        "Frames, each seed": ", ".join(map(short, rows.solved_at)),
    }


def checked(rows: pd.DataFrame) -> dict[str, str]:
    added = rows.drop(columns=records.IN_EVERY_ROW).select_dtypes("number")
    return {name: spread(added[name]) for name in added.columns}


def by_case(rows: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    table = pd.DataFrame({run: cells(own) for run, own in rows.groupby("run", sort=False)}).T
    return table.loc[:, (table != "").any()].rename_axis("Run")


def by_task(rows: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    table: dict[object, dict[str, str]] = {}
    for (variant, _), own in rows.groupby(["variant", "task"], sort=False):
        table.setdefault(variant, {}).update(cells(own))
    return pd.DataFrame(table).T.fillna("")


def headline(rows: pd.DataFrame) -> dict[str, str]:
    mean = figure(rows.train_return.mean(skipna=False))
    return {f"{rows.task.iloc[0]}, {short(rows.frames.median())}": f"{mean} ({rows.published.iloc[0]})"}


def methods(rows: pd.DataFrame) -> pd.DataFrame:
    table = by_task(rows, lambda own: {f"{own.task.iloc[0]}, to {own.goal.iloc[0]}": each_seed(own)})
    table["What it sees"] = [METHODS[model].summary.rpartition("; ")[2].removeprefix("sees ") for model in table.index]
    return table.rename("`{}`".format).rename_axis("`--model`")


def searched(trials: pd.DataFrame) -> dict[str, str]:
    first, best = trials.iloc[0], trials[trials.kept].iloc[-1]
    changes = [f"`{k}` {v}" for k, v in json.loads(best.settings).items() if json.loads(first.settings).get(k) != v]
    return {"First score": first.score, "Best score": best.score, "What differs from the start": ", ".join(changes)}


TABLES: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "results": lambda rows: by_case(rows, to_the_goal),
    "returns": lambda rows: by_case(rows, at_the_end),
    "checks": lambda rows: by_case(rows, checked).T,
    "headline": lambda rows: by_task(rows, headline),
    "methods": methods,
    "search": lambda rows: by_case(rows[rows.groupby("run").kept.transform("any")], searched),
    "timed": lambda rows: rows.drop(columns="release").fillna("").set_index(rows.columns[0]),
}


def provenance(rows: pd.DataFrame) -> str:
    """What made a table. If its rows differ in that, it names those of each kind."""
    is_earlier = (rows.release != UPSTREAM) & (rows.release.str.partition("+")[0] != release().partition("+")[0])
    makers = ("release " + rows.release).replace(f"release {UPSTREAM}", UPSTREAM)
    makers += is_earlier.map({True: ", an earlier one", False: ""})
    makers += rows.reindex(columns=["changed"]).changed.map({True: ", with other settings than today's"}).fillna("")
    if makers.nunique() == 1:
        return f"Made by {makers.iloc[0]}."
    is_mixed = makers.groupby(rows.run).transform("nunique") > 1
    runs = rows.run.mask(is_mixed, rows.run + ", seed " + rows.seed.astype(str))
    return " ".join(f"Made by {maker}: {'; '.join(own.unique())}." for maker, own in runs.groupby(makers, sort=False))


def markdown(kind: str, name: str, rows: pd.DataFrame) -> str:
    measure = name in EXPERIMENTS and points_of(name)[0].about.get("upstream_measure")
    note = " The return is upstream's measure, the mean of the last 50 updates." * bool(measure)
    return f"{TABLES[kind](rows).to_markdown(tablefmt='github', disable_numparse=True)}\n\n{provenance(rows)}{note}\n"


def with_current_tables(text: str) -> str:
    """In a page, `<!-- KIND: NAME -->` and `<!-- end -->` enclose a table."""

    def filled(found: re.Match[str]) -> str:
        kind, name = found[2], found[3]
        if kind == "timed":
            rows = pd.read_csv(records.PUBLISHED / "benchmark" / f"{name}.csv", dtype=str)
        elif kind == "search":
            rows = records.read(name).assign(run=lambda trials: "`" + trials.variant + "`")
        else:
            rows = with_cases(name, records.read(name))
        return f"{found[1]}\n{markdown(kind, name, rows)}\n{found[4]}"

    return re.sub(r"(<!-- (\w+): ([\w-]+) -->\n).*?(<!-- end -->)", filled, text, flags=re.DOTALL)


def rewrite_pages() -> None:
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")


def draw(rows: pd.DataFrame, y: str, path: Path) -> None:
    groups = []
    for (task, variant), own in rows.groupby(["task", "variant"], sort=False):
        runs = [Run(path, records.curve_of(row, y)) for _, row in own.iterrows()]
        groups.append(Group(str(task), str(variant), runs))
    print(plot.draw(groups, path, y=y))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument("--runs", nargs="+", metavar="PATH", help="Run folders, or folders of them, to record.")
    parser.add_argument("--upstream", nargs="+", metavar="RUN", help="Upstream's own runs, to show beside ours.")
    parser.add_argument("--only", metavar="TEXT", default="", help="Only the runs with this in their task or label.")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "results", help="For records and figures.")
    parser.add_argument(
        "--pending", action="store_true", help="Only print a config of the runs that are to be trained."
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="One seed of a tiny network.")
    mode.add_argument("--publish", action="store_true", help="Record into results/, and rewrite docs/.")
    options = parser.parse_args()
    folder, pictures = (records.PUBLISHED, ROOT / "docs" / "figures") if options.publish else (options.out, options.out)
    for name in set(options.names) - EXPERIMENTS.keys():
        raise unknown("experiment", name, EXPERIMENTS)
    runs = find_runs(options.runs) if options.runs else []
    for name in options.names:
        every, recorded = points_of(name, options.quick), records.read(name, folder)
        points = [point for point in every if options.only in "{task} {variant}".format(**key_of(point))]
        if options.pending:
            for point in records.stale(points, recorded) if options.publish else points:
                lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in point.given.items())
                print("[[case]]", *lines, sep="\n")
            continue
        if options.upstream and not every[0].about.get("upstream_measure"):
            raise UsageError(f"{name} does not use upstream's measure, so upstream's runs cannot stand in it")
        new = [*records.upstream_rows(every[0], find_runs(options.upstream))] if options.upstream else []
        if new := [*records.rows_of(points, runs, options.quick, pictures), *new]:
            recorded = pd.concat([pd.DataFrame(new), recorded]).drop_duplicates(KEY).sort_values(KEY)
            records.write(name, recorded, folder)
        if len(rows := with_cases(name, records.read(name, folder), options.quick)):
            tables = (markdown(kind, name, rows) for kind in every[0].about.get("tables", ["results"]))
            print(f"\n## {name}: {len(new)} runs recorded\n", *tables, sep="\n")
            for y in every[0].about.get("curves", ()):
                draw(rows, y, pictures / f"{name}{'' if y == 'return' else '-bonus'}.png")
    if options.publish and not options.pending:
        rewrite_pages()


if __name__ == "__main__":
    with command():
        main()

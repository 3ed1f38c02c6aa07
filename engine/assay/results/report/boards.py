"""A leaderboard in words, short tables and LaTeX."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from assay.core.errors import listing
from assay.core.formatting import count, percent
from assay.results.contents import Contents
from assay.results.report import changes, wording

LATEX_HEADER = r"% A leaderboard from Assay. It needs \usepackage{booktabs,graphicx}."

_ABOUT_A_ROW = ["board", "rank", "model", "data", "conditions", "metric", "ranked_by", "value", "low", "high"]
_NOT_SCORES = [*_ABOUT_A_ROW, "ties_best", "tied_with", "mpc", "mpc_low", "mpc_high", "samples", "dtype", "run"]
_UNBOUNDED = ("fid", "balanced", "images_per_second")
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
}


@dataclass(frozen=True)
class Scale:
    """A chart's axis, from one round number to another."""

    ticks: list[float]

    @classmethod
    def of(cls, values: Sequence[float]) -> "Scale":
        known = [own for own in values if math.isfinite(own)] or [0]
        reach = max(known) - min(known)
        reach = reach if reach > 1e-4 * max(map(abs, known)) + 1e-12 else abs(known[0]) / 10 or 0.1
        power = 10 ** math.floor(math.log10(reach / 5))
        step = next(own * power for own in (1, 2, 5, 10) if 5 * own * power >= reach)
        first, last = math.floor(min(known) / step), math.ceil(max(known) / step)
        return cls([at * step for at in range(first, max(last, first + 1) + 1)])

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


def label_length(label: str) -> int:
    """How many of its characters fit beside a chart. Capitals and East Asian scripts are wider than the rest."""
    return 34 if sum(char.isupper() or char in "mw@" or not char.isascii() for char in label) < 8 else 20


@dataclass(frozen=True)
class Board:
    """The `rows` of runs that are ranked against each other, best first."""

    rows: pd.DataFrame

    @property
    def _first(self) -> pd.Series:
        return self.rows.iloc[0]

    @property
    def names(self) -> list[str]:
        """Each row's model, or its run where models share a name, as the checkpoints of one training run do."""
        models, runs = self.rows["model"], self.rows["run"]
        if models.is_unique or runs.is_unique:
            return (models if models.is_unique else runs).tolist()
        return (models + " (" + runs + ")").tolist()

    @property
    def score(self) -> str:
        """What it is ranked by."""
        metric = changes.title(self._first["metric"])
        return f"mean {metric} under perturbation" if self._first["ranked_by"] == "mpc" else metric

    @property
    def subtitle(self) -> str:
        metric, listed = changes.title(self._first["metric"]), self._first["conditions"]
        return metric if self._first["metric"] in _UNBOUNDED[:2] else f"{metric} {wording.conditions(listed)}"

    def _value(self, row: pd.Series) -> str:
        return (changes.number if row["metric"] in _UNBOUNDED else percent)(row["value"])

    @property
    def verdict(self) -> str:
        rows, best = self.rows.assign(name=self.names), self._first
        name, ranked, others = self.names[0], rows["value"].notna(), rows.iloc[1:].dropna(subset="value")
        if not ranked.any():
            return f"No run on {best['data']} has a value of {self.score}."
        if len(rows) == 1:
            return (
                f"On {best['data']}, {name} has nothing to be ranked against; its {self.score} is {self._value(best)}."
            )
        extreme = "lowest" if best["metric"] == "fid" else "highest"
        first = rows["name"][rows["rank"] == 1].tolist()
        leaders = f"{name} has" if len(first) == 1 else f"{listing(first, 4)} share"
        sentences = [f"On {best['data']}, {leaders} the {extreme} {self.score}, {self._value(best)}."]
        by_kid, others = ", by KID" * (best["metric"] == "fid"), others[others["rank"] > 1]
        for chosen, text in (
            (others["ties_best"].fillna(False), "The data cannot tell that from the result of {}" + f"{by_kid}."),
            (~others["ties_best"].fillna(True), "The difference from {} is beyond chance" + f"{by_kid}."),
            (others["ties_best"].isna(), "There is no interval to say whether the lead over {} is beyond chance."),
        ):
            sentences += [text.format(listing(others["name"][chosen].tolist(), 4))] * bool(chosen.any())
        if not ranked.all():
            sentences.append(f"There is no figure for {listing(rows['name'][~ranked].tolist(), 4)}.")
        return " ".join(sentences)

    def _scores(self) -> pd.DataFrame:
        scores = self.rows.drop(columns=_NOT_SCORES).dropna(axis=1, how="all")
        return scores.drop(columns=["clean"] * (self._first["ranked_by"] != "mpc"), errors="ignore")

    def ranking(self) -> pd.DataFrame:
        rows, scores = self.rows, self._scores()
        heading = "perturbed (mPC)" if self._first["ranked_by"] == "mpc" else self.score.removeprefix("the ")
        table = pd.DataFrame({"rank": rows["rank"], "model": self.names})
        table[heading] = list(map(changes.with_interval, rows["value"], rows["low"], rows["high"]))
        if rows["tied_with"].any():
            table["ties with"] = rows["tied_with"]
        totals = scores.loc[:, ~scores.columns.str.startswith("mpc/")].map(changes.number)
        table = table.join(totals.rename(columns={"kid": "KID"}))
        return table if self.names == rows["run"].tolist() else table.assign(run=rows["run"])

    def perturbations(self) -> pd.DataFrame:
        """A column for each, with its mean over the strengths."""
        means = self._scores().filter(regex="^mpc/")
        return means.rename(columns=lambda name: name.removeprefix("mpc/")).set_axis(self.names)

    def latex(self) -> str:
        """A table for booktabs, with a column for each perturbation. A wide one also needs graphicx."""
        rows, is_share = self.rows, self._first["metric"] not in _UNBOUNDED

        def figure(value: float) -> str:
            return "--" if pd.isna(value) else f"{100 * value:.1f}" if is_share else changes.number(value)

        columns = {"Clean": rows["clean"]} if self._first["ranked_by"] == "mpc" else {}
        others = [*columns.items(), *self.perturbations().items()]
        heading = "mPC" if columns else wording.capital(self.score.removeprefix("the "))
        lines = [["Rank", "Model", _escaped(heading), "95\\% interval", *(_escaped(name) for name, _ in others)]]
        for at, (name, row) in enumerate(zip(self.names, rows.to_dict("records"), strict=True)):
            value = f"\\textbf{{{figure(row['value'])}}}" if row["ties_best"] is True else figure(row["value"])
            bounds = "--" if pd.isna(row["low"]) else f"{figure(row['low'])}--{figure(row['high'])}"
            lines.append(
                [str(row["rank"]), _escaped(name), value, bounds, *(figure(own.iloc[at]) for _, own in others)]
            )
        head, *body = (" & ".join(line) + r" \\" for line in lines)
        tabular = [f"\\begin{{tabular}}{{rl{'r' * (2 + len(others))}}}", r"\toprule", head, r"\midrule", *body]
        tabular += [r"\bottomrule", r"\end{tabular}"]
        caption = f"{wording.capital(self.subtitle)}{', in per cent' * is_share}, on {self._first['data']}."
        caption += " Bold marks the best run and those that tie with it."
        fitted = [r"\resizebox{\linewidth}{!}{%", *tabular, "}"] if len(others) > 4 else tabular
        return "\n".join(
            [r"\begin{table}", r"\centering", f"\\caption{{{_escaped(caption)}}}", *fitted, r"\end{table}", ""]
        )


def _escaped(text: object) -> str:
    printable = "".join(char if char.isprintable() else " " for char in str(text))
    return re.sub(r"[&%$#_{}\\~^<>|\[\]]", lambda found: _LATEX[found[0]], printable)


def of(result: Contents) -> list[Board]:
    """A leaderboard that was saved without ties gets the columns that it lacks."""
    table = result.table
    if "ranked_by" not in table:
        is_swept = table["conditions"] != "clean"
        table = table.assign(ranked_by=table["metric"].mask(is_swept, "mpc"), ties_best=None, tied_with="")
        table = table.assign(
            value=table["clean"].mask(is_swept, table["mpc"]), low=table["mpc_low"], high=table["mpc_high"]
        )
    return [Board(rows) for _, rows in table.astype({"ties_best": "boolean"}).groupby("board")]


def opening(result: Contents) -> str:
    boards = of(result)
    if len(boards) == 1:
        return boards[0].verdict
    if not boards:
        return "There is no finished run to rank."
    return (
        f"The runs fall into {count(len(boards), 'board')}, since they differ in their job, data or conditions. "
        "Each is ranked only against the others on its board."
    )


def latex(result: Contents) -> str:
    return "\n".join([LATEX_HEADER, *(board.latex() for board in of(result))])


def blocks(result: Contents) -> Iterator[str | pd.DataFrame]:
    """For the terminal: paragraphs and tables."""
    for board in of(result):
        yield from (board.verdict, board.ranking())

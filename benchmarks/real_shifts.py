"""The back-test of `history`: does its figure hold on a real site or period that it has not seen?

    python benchmarks/real_shifts.py                    # the tables that were read once
    python benchmarks/real_shifts.py --tables design    # those on which it was designed
    python benchmarks/real_shifts.py --speed            # the time of all four sets

A model is trained on a source, and tested on a third of it that is held out. One other domain is
the target. The history is the domains between the two in time, or with no order, all the rest.
A case is one model and one target. `drift` and `any` are slow, and run on each table's first source
only. It needs the tables of docs/shifts.md in the folder `shifts` among the data sets.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from harness import hardware, kept, parser_for, read_adult, verdict
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import flowdro
from flowdro.ambiguity.history.forecast import prediction_bound
from flowdro.base.places import data_dir

Pair = tuple[pd.DataFrame, pd.Series]

CONFIDENCE = 0.9
SOURCE_ROWS, DOMAIN_ROWS, DRIFT_ROWS, ANY_ROWS = 3000, 1000, 300, 40
LEAST_HISTORY, MOST_TARGETS = 3, 15
FIGURES = ["history", "four domains", "no labels", "worst past", "worst of four"]
FIGURES += ["clean", "drift", "any"]


@dataclass(frozen=True)
class Table:
    """Rows with their domain's number, and the sets of domains on which models are trained."""

    name: str
    x: pd.DataFrame
    y: pd.Series
    domain: np.ndarray
    ordered: bool
    sources: list[list[int]]

    @property
    def classifies(self) -> bool:
        return self.y.dtype.kind != "f"

    def rows(self, domains: list[int], most: int) -> Pair:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(self.domain, domains)))
        return self.x.iloc[rows[:most]], self.y.iloc[rows[:most]]


def read(name: str, label: str, domain: str) -> tuple[pd.DataFrame, pd.Series, np.ndarray]:
    frame = pd.read_csv(data_dir() / f"shifts/{name}.csv.gz")
    x = frame.drop(columns=[label, domain, "id", "date", "dteday"], errors="ignore")
    return x, frame[label], pd.factorize(frame[domain], sort=True)[0]


def in_time(name: str, x: pd.DataFrame, y: pd.Series, domain: np.ndarray) -> Table:
    """Each period is a source, if it leaves a history and a target."""
    sources = [[at] for at in range(domain.max() - LEAST_HISTORY)]
    return Table(name, x, y, domain, True, sources)


def design_tables() -> Iterator[Table]:
    yield in_time("electricity", *read("electricity", "class", "block"))
    x, count, month = read("bike", "cnt", "mnth")
    month, x = month + 12 * x["yr"].to_numpy(), x.drop(columns=["yr", "season"])
    sources = [[3, 4, 5], list(range(12))]
    yield Table("bike", x, count.astype(float), month, True, sources)
    yield Table("bike, cut", x, (count > count.median()).astype(int), month, True, sources)
    x, y, hospital = read("heart", "disease", "hospital")
    x = pd.get_dummies(x, dtype=float)
    yield Table("heart", x.fillna(x.median()), y, hospital, False, [[0], [1], [2], [3]])


def test_tables() -> Iterator[Table]:
    yield in_time("weather", *read("weather", "target", "block"))
    yield in_time("gas", *read("gas", "gas", "batch"))
    x, price, zipcode = read("kc_houses", "price", "zipcode")
    x = x.select_dtypes("number").fillna(0)
    sources = np.random.default_rng(0).permutation(zipcode.max() + 1)[:20].reshape(2, 10).tolist()
    yield Table("kc_houses", x, price.astype(float), zipcode, False, sources)
    yield Table("kc_houses, cut", x, (price > price.median()).astype(int), zipcode, False, sources)


def quick_tables() -> Iterator[Table]:
    rng, domain = np.random.default_rng(0), np.arange(500) // 100
    x = pd.DataFrame(rng.normal(size=(500, 2)), columns=["a", "b"])
    y = (x["a"] + 0.2 * domain + rng.normal(size=500) > 0).astype(int)
    yield in_time("made up", x, y, domain)


def models(classifies: bool) -> dict[str, Any]:
    boosting = {"n_estimators": 40, "num_leaves": 12, "learning_rate": 0.15, "n_jobs": 1}
    boosting |= {"min_child_samples": 10, "verbose": -1}
    forest = {"n_estimators": 15, "min_samples_leaf": 3, "random_state": 0}
    network = {"hidden_layer_sizes": 16, "solver": "lbfgs", "max_iter": 60, "alpha": 1}
    if classifies:
        return {
            "linear": make_pipeline(StandardScaler(), LogisticRegression()),
            "tree": DecisionTreeClassifier(max_depth=5, random_state=0),
            "forest": RandomForestClassifier(**forest),
            "boosted trees": LGBMClassifier(**boosting),
            "network": make_pipeline(StandardScaler(), MLPClassifier(**network, random_state=0)),
        }
    regressor = make_pipeline(StandardScaler(), MLPRegressor(**network, random_state=0))
    return {
        "linear": make_pipeline(StandardScaler(), Ridge()),
        "tree": DecisionTreeRegressor(max_depth=5, random_state=0),
        "forest": RandomForestRegressor(**forest),
        "boosted trees": LGBMRegressor(**boosting),
        "network": TransformedTargetRegressor(regressor, transformer=StandardScaler()),
    }


@dataclass
class Trial:
    """One model, trained on one source of a table."""

    table: Table
    source: list[int]
    model: Any

    def __post_init__(self) -> None:
        table = self.table
        x, y = table.rows(self.source, SOURCE_ROWS)
        cut = len(x) * 2 // 3
        self.train = x[:cut], y[:cut]
        self.model.fit(*self.train)
        first = max(self.source) + 1 if table.ordered else 0
        others = [at for at in range(first, table.domain.max() + 1) if at not in self.source]
        parts = [(x[cut:], y[cut:]), *(table.rows([at], DOMAIN_ROWS) for at in others)]
        if table.classifies:
            # flowdro refuses a class that the model has never seen.
            parts = [(x[y.isin(self.train[1])], y[y.isin(self.train[1])]) for x, y in parts]
        self.test, *self.domains = parts

    def score(self, x: pd.DataFrame, y: Any) -> float:
        metric = accuracy_score if self.table.classifies else root_mean_squared_error
        return metric(y, self.model.predict(x))

    def history(self, past: list[Any]) -> Any:
        options = {"history": past, "ordered": self.table.ordered, "confidence": CONFIDENCE}
        return flowdro.assess(self.model, self.test, train=self.train, shifts=[], **options)

    def forecast(self, result: Any, domains: np.ndarray) -> float:
        """History's figure from some of a result's domains, without measuring those again."""
        table, harm = result.tables["history"].iloc[domains], result.metric.harm
        harms, errors = harm(table[result.metric.name].to_numpy()), table["se"].to_numpy()
        ordered = self.table.ordered
        bound = prediction_bound(harms, errors, harm(result.clean), CONFIDENCE, ordered=ordered)
        return max(harm(bound), 0)

    def cases(self) -> list[dict[str, Any]]:
        """Each target's real figure, by scikit-learn, beside the forecasts for it."""
        domains, ordered = self.domains, self.table.ordered
        real = np.array([self.score(x, y) for x, y in domains])
        # The report's own back-test forecasts each domain from the earlier ones, or the others.
        whole = self.history(domains)
        forecasts = whole.tables["history"]["forecast"]
        blind = self.history([x for x, _ in domains]).tables["history"]["forecast"]
        assert len(forecasts) == len(blind) == len(domains)
        replayed = self.score(whole.rows_under("history"), whole.labels_under("history"))
        shared = {"clean": whole.clean, "scenario's miss": abs(replayed - figure(whole, "history"))}
        shared["scenario's miss"] /= whole.clean

        rng, places = np.random.default_rng(0), np.arange(len(domains))
        targets = places[LEAST_HISTORY:] if ordered else rng.permutation(places)[:MOST_TARGETS]
        worst, rows = min if self.table.classifies else max, []
        for target in targets.tolist():
            past = places[:target] if ordered else rng.permutation(np.delete(places, target))
            four = self.forecast(whole, past[-4:])
            row = {"target": target, "real": real[target], "history": forecasts[target]}
            row |= {"four domains": four, "no labels": blind[target]}
            row |= {"worst past": worst(real[past]), "worst of four": worst(real[past[-4:]])}
            rows.append(row | shared)
        return rows

    def by_radius(self) -> dict[str, float]:
        """`drift` and `any` on some test rows, at the median distance of three domains' means."""
        x = self.train[0]
        spread = x.std().where(x.nunique() > 1)
        gaps = [(other.mean() - x.mean()) / spread for other, _ in self.domains[:LEAST_HISTORY]]
        radius = np.median([gap.pow(2).sum() ** 0.5 for gap in gaps])
        options = {"train": self.train, "radius": float(radius), "prove": False, "seconds": 0}
        figures = {}
        for name, count in (("drift", DRIFT_ROWS), ("any", ANY_ROWS)):
            rows = self.test[0][:count], self.test[1][:count]
            figures[name] = figure(flowdro.assess(self.model, rows, shifts=name, **options), name)
        return figures


def trials(tables: Iterator[Table], most_models: int | None) -> Iterator[tuple[str, Trial]]:
    for table in tables:
        for at, source in enumerate(table.sources):
            for kind, model in list(models(table.classifies).items())[:most_models]:
                yield f"{table.name}-{at}-{kind}", Trial(table, source, model)


def figure(result: Any, shift: str) -> float:
    return result.shifts.set_index("shift").loc[shift, "value"]


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """For each figure: how often it holds, its slack, its pinball loss and how it ranks models.

    Slack is in points for classes, and in percent of the clean RMSE for regressions.
    """
    unit = np.where(table["classifies"], 0.01, -0.01 * table["clean"])
    rows = {}
    for name in FIGURES:
        slack = ((table["real"] - table[name]) / unit).dropna()
        targets = table.dropna(subset=name).groupby(["table", "source", "target"])[["real", name]]
        ranks = [group.corr("spearman").fillna(0).iloc[0, 1] for _, group in targets]
        rows[name] = {
            "cases": len(slack),
            "holds": (slack >= -1e-9).mean(),
            "median slack": slack.median(),
            "pinball": np.maximum((1 - CONFIDENCE) * slack, -CONFIDENCE * slack).mean(),
            "ranks": np.mean(ranks),
        }
    return pd.DataFrame(rows).T


def report(table: pd.DataFrame) -> None:
    classes = table[table["classifies"]]
    parts = [*table.groupby("table", sort=False), ("all classes", classes), ("all", table)]
    for name, part in parts:
        print(f"\n{name}\n{summary(part).round(3)}")
    whole, by_class = summary(table), summary(classes)
    print()
    verdict("history holds", whole.loc["history", "holds"], least=0.85)
    verdict("its median slack for classes", by_class.loc["history", "median slack"], most=6)
    ranks = by_class["ranks"]
    verdict("its rank correlation for classes", ranks["history"], least=ranks["clean"])
    losses = whole["pinball"]
    verdict(
        "its pinball loss over the worst past's",
        losses["history"] / losses["worst past"],
        most=1.15,
    )
    verdict("the scenario's relative miss", table["scenario's miss"].max(), most=1e-6)


def speed(quick: bool) -> None:
    """Time all four sets on Adult's test rows, for 100 trees behind a one-hot pipeline."""
    rows, test = (part[:600] if quick else part for part in read_adult())
    train, past = rows[: len(rows) // 2], rows[len(rows) // 2 :]

    def pair(frame: pd.DataFrame) -> Pair:
        return frame.drop(columns="income"), frame["income"]

    text = OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")
    trees = LGBMClassifier(n_estimators=2 if quick else 100, n_jobs=1, verbose=-1)
    model = make_pipeline(make_column_transformer(text, remainder="passthrough"), trees)
    model.fit(*pair(train))
    real = {"reference": pair(past[past["age"] > 40]), "history": pair(past)}
    options = {"train": pair(train), "domain": "occupation", "radius": 0.2, **real}
    assess, started = flowdro.assess, time.process_time()
    result = assess(model, pair(test), shifts=["drift", "subgroup"], **options)
    verdict(f"processor seconds for {len(test):,} rows", time.process_time() - started, most=30)
    for row in result.shifts.itertuples():
        print(f"{row.shift:10} {row.value:.1%}  {row.description}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--tables", choices=["test", "design"], default="test")
    parser.add_argument("--out", type=Path, help="keeps the cases, so that a run can go on")
    parser.add_argument("--speed", action="store_true", help="time the sets on Adult instead")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", ConvergenceWarning)
    if arguments.speed:
        speed(arguments.quick)
        return
    chosen = {"test": test_tables, "design": design_tables}[arguments.tables]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.out or Path(scratch)
        for name, trial in trials(quick_tables(), 2) if arguments.quick else trials(chosen(), None):
            shared = {"table": trial.table.name, "classifies": trial.table.classifies}
            shared["source"] = trial.source[0]
            if trial.source == trial.table.sources[0]:
                shared |= kept(folder / f"{name}-radius.json", trial.by_radius)
            rows += [shared | row for row in kept(folder / f"{name}.json", trial.cases)]
    report(pd.DataFrame(rows))
    print(f"{time.process_time():.0f} processor seconds on {hardware(torch.device('cpu'))}")


if __name__ == "__main__":
    main()

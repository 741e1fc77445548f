"""No mistake lies inside a certified radius, and the exact certificates reach the nearest."""

import foolbox
import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn import ensemble, linear_model, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, PolynomialFeatures, StandardScaler
from torch import nn

import flowdro
from flowdro.bounds.linear import LinearCertificate
from flowdro.bounds.propagation import BoundPropagation
from flowdro.bounds.trees import TreeCertificate

NETWORKS = {
    "linear": lambda: nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.Linear(5, 3)),
    "bound-propagation": lambda: nn.Sequential(
        *(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))
    ),
    "bound-propagation, pooled": lambda: nn.Sequential(
        *(nn.Linear(2, 16), nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 2, 3, padding=1)),
        *(nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(2, 4, 1), nn.MaxPool2d(2)),
        *(nn.AvgPool2d(1), nn.Flatten(), nn.Linear(4, 1)),
    ),
    "lipschitz": lambda: nn.Sequential(
        *(nn.Linear(2, 9), nn.PReLU(9, -1.5), nn.Unflatten(1, (1, 3, 3)), nn.MaxPool2d(2, 1)),
        *(nn.Flatten(), nn.Tanh(), nn.Linear(4, 3)),
    ),
}


def classes_of(output):
    return (output[:, 0] > 0).long() if output.shape[1] == 1 else output.argmax(dim=1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", NETWORKS)
def test_networks_in_two_dimensions_by_brute_force(kind, seed):
    torch.manual_seed(seed)
    model, low, high = NETWORKS[kind](), torch.tensor([-2.0, -1]), torch.tensor([2.0, 3])
    grid = torch.cartesian_prod(*map(lambda a, b: torch.linspace(a, b, 201), low, high))
    with torch.no_grad():
        model(grid[::50])  # Batch norm gets some statistics.
        model.eval()[-1].bias -= model(grid).median(dim=0).values
        x = low + (high - low) * torch.rand(20, 2)
        y, on_grid = classes_of(model(x)), classes_of(model(grid))
    found = flowdro.certify(model, (x, y), radius=2, bounds=(low, high))
    nearest = torch.cdist(x, grid).masked_fill(y[:, None] == on_grid, torch.inf).amin(dim=1)
    assert found.method == kind.partition(",")[0]
    assert (found.radii <= nearest).all()
    assert (found.radii / nearest).median() > {"linear": 0.95, "lipschitz": 0.005}.get(kind, 0.3)


def encoded(model, scaler=StandardScaler, **options):
    numbers = make_pipeline(SimpleImputer(), scaler()) if scaler else "passthrough"
    steps = (OneHotEncoder(), ["kind"]), (numbers, ["count", "size"])
    return make_pipeline(make_column_transformer(*steps, **options), model)


FEW = {"n_estimators": 6, "max_depth": 3}
ESTIMATORS = {
    "logistic": lambda: encoded(linear_model.LogisticRegression()),
    "svm": lambda: encoded(svm.LinearSVC(), MinMaxScaler),
    "xgboost": lambda: encoded(xgboost.XGBClassifier(**FEW)),
    "xgboost, sparse": lambda: encoded(xgboost.XGBClassifier(**FEW), None, sparse_threshold=1),
    "xgboost, categories": lambda: xgboost.XGBClassifier(**FEW, enable_categorical=True),
    "lightgbm": lambda: encoded(lightgbm.LGBMClassifier(**FEW, verbose=-1), None),
    "lightgbm, categories": lambda: lightgbm.LGBMClassifier(**FEW, verbose=-1),
    "tree": lambda: encoded(tree.DecisionTreeClassifier(max_depth=5), None),
    "forest": lambda: encoded(ensemble.RandomForestClassifier(**FEW), MinMaxScaler),
    "boosting": lambda: encoded(ensemble.GradientBoostingClassifier(**FEW, learning_rate=0.5)),
    "histogram": lambda: encoded(ensemble.HistGradientBoostingClassifier(max_iter=6), None),
}
RULES = [
    {"count": {"integer": True, "low": 0, "high": 9, "scale": 3}, "kind": {"cost": 0.6}},
    {"count": {"integer": True, "high": 9, "direction": "up", "scale": 3}},
]


@pytest.mark.filterwarnings("ignore:X does not have valid")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_estimators_under_rules_by_brute_force(kind, seed):
    rng, kinds = np.random.default_rng(seed), pd.CategoricalDtype([*"abc"])
    np.random.seed(seed)
    frame = pd.DataFrame({"count": rng.integers(10, size=400), "size": rng.uniform(-2, 2, 400)})
    frame["kind"] = pd.Series(rng.choice([*"abc"], 400), dtype=kinds)
    score = frame["count"] / 3 + frame["size"] + (frame["kind"] == "b") + rng.normal(size=400) / 2
    labels = pd.qcut(score, 2 + seed, labels=False)
    frame.loc[::7, "size"] = np.nan
    model, rows = ESTIMATORS[kind]().fit(frame, labels), frame[:12]
    rules = RULES[seed] | {"size": {"low": -2, "high": 2, "scale": 1}}
    found = flowdro.certify(model, (rows, y := model.predict(rows)), radius=3, columns=rules)

    sizes = [*np.linspace(-2, 2, 401), *rows["size"]]
    grid = pd.MultiIndex.from_product([range(10), sizes, [*"abc"]], names=rows.columns)
    grid = grid.to_frame(index=False).astype({"kind": kinds})
    on_grid, nearest = model.predict(grid), []
    for (_, row), label in zip(rows.iterrows(), y, strict=True):
        rise, switched = grid["count"] - row["count"], grid["kind"] != row["kind"]
        costs = (rise / 3) ** 2 + (grid["size"] - row["size"]).fillna(0) ** 2 + 0.36 * switched
        allowed = (grid["size"].isna() == np.isnan(row["size"])) & ~(seed & (switched | (rise < 0)))
        nearest.append(
            np.sqrt(np.min(costs[allowed & (on_grid != label)].to_numpy(), initial=np.inf))
        )
    radii, nearest = found.radii.numpy(), np.array(nearest)
    assert (radii <= nearest).all()
    assert radii.clip(max=10) == pytest.approx(nearest.clip(max=10), abs=0.012)


def test_foolbox_finds_no_mistake_inside_a_radius(digits, digits_model):
    x, y = (part[:40] for part in digits["test"])
    found = flowdro.certify(digits_model, (x, y), radius=0.3, bounds=(0, 1))
    peer = foolbox.PyTorchModel(digits_model, bounds=(0, 1), device="cpu")
    moved = foolbox.attacks.DDNAttack(steps=200).run(peer, x, y)
    assert (digits_model(moved).argmax(dim=1) != y).all()
    assert (found.radii <= (moved - x).flatten(1).norm(dim=1)).all()
    assert (
        found.population_accuracy < found.accuracy <= found.attacked_accuracy < found.accuracy + 0.1
    )


@pytest.mark.parametrize("library", ["torch", "scikit-learn"])
def test_a_linear_bracket_closes_to_one_sample(digits, library):
    (x, y), (test, labels) = ((a.flatten(1), b) for a, b in (digits["train"], digits["test"]))
    model = fitted = linear_model.LogisticRegression().fit(x.numpy(), y.numpy())
    if library == "torch":
        (model := nn.Linear(64, 10)).weight.data = torch.tensor(fitted.coef_).float()
        model.bias.data = torch.tensor(fitted.intercept_).float()
    found = flowdro.certify(model, (test[:100], labels[:100]), radius=0.4, bounds=(0, 1))
    assert 0.2 < found.accuracy <= found.attacked_accuracy <= found.accuracy + 0.001 + 1 / 100


@pytest.mark.parametrize("certificate", [LinearCertificate, BoundPropagation, TreeCertificate])
def test_an_unsound_bound_fails_loudly(certificate, digits, digits_model, monkeypatch):
    def generous(self, x, y, caps, seconds):
        return {"radius": caps.nan_to_num(posinf=9)}

    monkeypatch.setattr(certificate, "attempt", generous)
    x, y = digits["test"][0][:20].flatten(1), digits["test"][1][:20]
    models = {
        BoundPropagation: digits_model,
        LinearCertificate: linear_model.LogisticRegression().fit(x, y),
        TreeCertificate: tree.DecisionTreeClassifier(random_state=0).fit(x, y),
    }
    with pytest.raises(flowdro.RunError, match=r"certificate is wrong for \d+ samples"):
        flowdro.certify(models[certificate], (x, y), radius=0.3)


def test_a_time_limit_only_loosens_the_bound(digits, digits_model):
    data = [part[:30] for part in digits["test"]]
    whole = flowdro.certify(digits_model, data, radius=0.3)
    with pytest.warns(UserWarning, match="ran out of time"):
        hurried = flowdro.certify(digits_model, data, radius=0.3, seconds=1e-9)
    assert (hurried.radii <= whole.radii).all()
    assert hurried.accuracy < whole.accuracy


def test_what_could_hide_a_mistake_gets_no_certificate():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    x, y, hooked = torch.randn(20, 2), torch.arange(20) % 2, nn.Linear(2, 2)
    hooked.register_forward_hook(lambda layer, given, output: output - 3)
    squares = make_pipeline(PolynomialFeatures(), linear_model.LogisticRegression()).fit(x, y)
    counted = make_pipeline(OneHotEncoder(handle_unknown="ignore"), tree.DecisionTreeClassifier())
    reasons = {
        "Doubled is none": Doubled(2, 2),
        "a hook": hooked,
        "GELU is none": nn.Sequential(nn.GELU(), nn.Linear(2, 2)),
        "PolynomialFeatures is not among": squares,
        "function is not among": lambda rows: rows[:, 0] > 0,
    }
    for reason, model in reasons.items():
        with pytest.raises(flowdro.InputError, match=f"no certificate suits.*{reason}"):
            flowdro.certify(model, (x, y), radius=0.1)
    frame = pd.DataFrame({"n": y + 2 * (x[:, 0] > 0)})
    for data in ((frame, y), (frame.to_numpy(), y)):
        with pytest.raises(flowdro.InputError, match="OneHotEncoder takes a number"):
            flowdro.certify(counted.fit(*data), data, radius=0.1)

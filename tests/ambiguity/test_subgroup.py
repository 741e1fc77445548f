import numpy as np
import pandas as pd
import pytest

import flowdro


def model(rows):
    return (rows["score"] > 0).to_numpy().astype(int)


def people(count, seed, error):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "score": rng.normal(size=count),
            "age": rng.integers(20, 70, count),
            "region": rng.choice(["north", "south"], count),
            "income": np.where(rng.random(count) < 0.2, np.nan, rng.lognormal(size=count)),
        }
    )
    return x, model(x) ^ (rng.random(count) < error(x))


def subgroup(x, y, **options):
    result = flowdro.assess(model, (x, y), shifts="subgroup", **options)
    return result, result.shifts.iloc[-1]


@pytest.mark.parametrize("metric", ["accuracy", "recall"])
def test_a_planted_part_is_found_named_and_measured(metric):
    x, y = people(4000, 0, lambda x: np.where((x.age >= 50) & (x.region == "north"), 0.4, 0.05))
    result, row = subgroup(x, y, metric=metric)
    assert row["value"] == pytest.approx(0.6, abs=2 * row["se"])
    (rule,) = result.tables["subgroup"]["rule"]
    assert "age ≥" in rule
    assert "region is" in rule
    assert "income" not in rule
    assert rule in row["description"]
    rows = result.rows_under("subgroup")
    assert len(rows) == pytest.approx(800, abs=5)
    right = (model(rows) == y[rows.index])[y[rows.index] >= (metric == "recall")]
    assert right.mean() == pytest.approx(row["value"])


def test_the_figure_is_as_bad_as_that_of_a_large_group_whose_positives_are_all_missed():
    x, y = people(1200, 0, lambda x: 0.02)
    x["score"] = x["score"].mask(x["age"] >= 57, -1 - x["score"].abs())
    result, row = subgroup(x, y, metric="recall")
    assert row["value"] == result.tables["subgroup"]["recall"].min() < 0.1
    assert "of the rows where age ≥" in row["description"]


def test_a_rule_that_is_too_narrow_is_widened_to_the_group_that_it_names():
    x, y = people(1500, 0, lambda x: 0.0)
    in_group = (x["age"] % 4 == 0).to_numpy()
    x = x.assign(score=x["score"] - 2.5 * in_group, group=np.where(in_group, "b", "a"))
    x = x.drop(columns="age")
    real = model(x)[in_group & (y == 1)].mean()
    assert subgroup(x, y, metric="recall")[1]["value"] <= real + 1e-9


def test_a_gap_is_a_feature():
    x, y = people(1500, 1, lambda x: np.where(x.income.isna(), 0.5, 0.05))
    assert subgroup(x, y)[0].tables["subgroup"]["rule"].tolist() == ["income is missing"]


@pytest.mark.parametrize(
    ("seed", "metric"), [(0, "accuracy"), (1, "precision"), (2, "auc"), (3, "recall")]
)
def test_errors_of_pure_noise_give_no_fall(seed, metric):
    result, row = subgroup(*people(1000, seed, lambda x: 0.2), metric=metric)
    assert row["value"] == result.clean
    assert "beyond chance" in row["description"]


def test_the_metric_follows_the_class_shares_in_closed_form():
    x, y = people(500, 0, lambda x: np.where(x.score > 0, 0.3, 0.02))
    shares = subgroup(x, y)[0].tables["class_shares"]
    negatives, positives = ((model(x) == y)[y == each].mean() for each in (0, 1))
    expected = shares["share"] * positives + (1 - shares["share"]) * negatives
    assert np.allclose(shares["accuracy"], expected)


def test_too_few_rows_or_a_senseless_share_are_refused():
    x, y = people(30, 0, lambda x: 0.2)
    with pytest.raises(flowdro.InputError, match="more rows, or a greater share"):
        subgroup(x, y)
    with pytest.raises(flowdro.InputError, match="between 0 and 1"):
        subgroup(x, y, share=20)

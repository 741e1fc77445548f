"""The attacks, the ambiguity set and the metric of docs/extending.md, as that page gives them."""

import re
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import f1_score

import flowdro
from flowdro.ambiguity.registry import SETS
from flowdro.attacks.registry import ATTACKS
from flowdro.metrics.registry import METRICS


@pytest.fixture
def blocks(repository):
    def blocks(heading):
        section = (repository / "docs/extending.md").read_text().split(f"## {heading}")[1]
        return re.findall(r"```py\n(.*?)```", section.split("\n## ")[0], re.DOTALL)

    return blocks


def test_one_module_and_one_line_add_an_attack(blocks, attack, results, monkeypatch, request):
    module, registration = blocks("An attack")
    Path("shrink.py").write_text(module)
    monkeypatch.syspath_prepend(Path.cwd())
    exec(registration, {"ATTACKS": ATTACKS})
    request.addfinalizer(lambda: ATTACKS.data.pop("shrink"))

    assert "shrink" not in ATTACKS.defaults()
    run = attack("--flows=[]", "--evaluation.methods=shrink", "--radius=[0.2,0.4]")
    assert results(run).query("method == 'shrink'")["w2"].tolist() == pytest.approx([0.2, 0.4])
    page = (run / "report.html").read_text()
    assert "<td>shrink</td>" in page
    assert "Every sample moves straight towards zero." in page
    assert (run / "figures/classes.png").exists()


def test_one_module_and_one_line_add_a_set_or_a_metric(
    blocks, cli, quick, digits, digits_model, monkeypatch, request
):
    for heading, name, registry in [
        ("An ambiguity set", "dimming", SETS),
        ("A metric", "f1", METRICS),
    ]:
        module, registration = blocks(heading)
        Path(f"{name}.py").write_text(module)
        exec(registration, {"SETS": SETS, "METRICS": METRICS})
        request.addfinalizer(partial(registry.data.pop, name))
    monkeypatch.syspath_prepend(Path.cwd())

    x, y = digits["test"]
    options = {"metric": "f1", "positive": 8, "methods": "refine", "steps": 8, "prove": False}
    result = flowdro.assess(digits_model, (x, y), radius=0.1, shifts=["any", "dimming"], **options)
    moved = {"clean": x, "any": result.points_under("any"), "dimming": x / 2}
    expected = {
        name: f1_score(y == 8, digits_model(each).argmax(1) == 8) for name, each in moved.items()
    }
    assert result.shifts.set_index("shift")["value"].to_dict() == pytest.approx(expected)
    for_accuracy = flowdro.assess(
        digits_model, (x, y), radius=0.1, shifts="any", methods="refine", steps=8, prove=False
    )
    guesses = digits_model(for_accuracy.points_under("any")).argmax(1)
    assert result.worst < f1_score(y == 8, guesses == 8) - 0.1

    flags = [*quick, "--shifts=dimming", "--metric=f1", "--positive=8", "--out=run"]
    answer = cli("attack", *flags, "--fail_under=1", "--fail_on=dimming")
    value = pd.read_csv("run/shifts.csv").set_index("shift")["value"]["dimming"]
    assert answer.status == 3, answer.err
    page = Path("run/report.html").read_text()
    assert f"FAILED: the F1 score of &#39;8&#39; is {value:.1%} (dimmed)" in page
    assert "Every value is halved." in page


def test_a_function_in_a_file_is_an_attack(blocks, attack, results):
    Path("my_fgm.py").write_text(*blocks("Your own attack"))
    rows = results(attack("--flows=[]", "--evaluation.methods=my_fgm.py:fgm")).set_index("method")
    assert rows["admissible"]["fgm"]
    assert rows["accuracy"]["fgm"] < rows["accuracy"]["clean"]

"""The attacks of docs/extending.md, exactly as that page gives them."""

import re
from pathlib import Path

import pytest

from flowdro.attacks.registry import ATTACKS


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


def test_a_function_in_a_file_is_an_attack(blocks, attack, results):
    Path("my_fgm.py").write_text(*blocks("Your own attack"))
    rows = results(attack("--flows=[]", "--evaluation.methods=my_fgm.py:fgm")).set_index("method")
    assert rows["admissible"]["fgm"]
    assert rows["accuracy"]["fgm"] < rows["accuracy"]["clean"]

import pytest

from flowdro.base.errors import InputError
from flowdro.base.yaml_files import read_yaml

NINEFOLD = [f"&n{at} [{', '.join([f'*n{at - 1}' if at else '1'] * 9)}]" for at in range(11)]
CHAIN = [f"&n{at} [{f'*n{at - 1}' if at else '1'}]" for at in range(2000)]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[" * 5000 + "]" * 5000, "over 50 levels"),
        (f"[{', '.join(CHAIN)}]", "over 50 levels"),
        (f"[{', '.join(NINEFOLD)}]", "over 1,000,000 values"),
        ("&loop [*loop]", "inside its own anchor"),
    ],
    ids=["nested", "nested by aliases", "multiplied by aliases", "endless"],
)
def test_what_is_past_the_limits_is_refused(tmp_path, value, message):
    (tmp_path / "rules.yaml").write_text(f"a: {value}\n")
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "rules.yaml")


def test_aliases_as_people_use_them_are_read(tmp_path):
    (tmp_path / "rules.yaml").write_text("a: &count {low: 0}\nb: {<<: *count, high: 9}\n")
    assert read_yaml(tmp_path / "rules.yaml") == {"a": {"low": 0}, "b": {"low": 0, "high": 9}}

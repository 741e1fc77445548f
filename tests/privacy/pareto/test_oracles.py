import itertools

import pytest

from flowdro.base.errors import InputError
from flowdro.privacy.pareto.oracles import error_oracle


@pytest.mark.parametrize(
    ("over_runs", "over_inputs", "expected"),
    [("mean", "mean", 54.5), ("worst", "mean", 59), (0.8, "mean", 58), ("mean", "worst", 104.5)],
)
def test_summaries_of_the_runs_0_to_9_on_the_inputs_0_and_100(over_runs, over_inputs, expected):
    runs = itertools.cycle(range(10))
    oracle = error_oracle(
        lambda settings, one: one + next(runs),
        [0, 100],
        replications=10,
        over_runs=over_runs,
        over_inputs=over_inputs,
    )
    assert oracle({}) == expected


@pytest.mark.parametrize("summary", ["median", 0, 1.5])
def test_an_unknown_summary_is_refused(summary):
    with pytest.raises(InputError, match="mean, worst, or a quantile"):
        error_oracle(lambda settings, one: 0, over_runs=summary)

"""The privacy statement: one page from which an auditor can recompute the guarantee.

It is made from the contents of privacy.json, and no text of the user's is in it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flowdro.base.rounding import rounded_up
from flowdro.privacy.dp.accounting import composed, pld_interval
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian
from flowdro.privacy.tuning.measures import MEASURES

_SAMPLING = {
    "poisson": "Poisson: each {unit} joins each lot on its own, with probability {lot_size} / {n}",
    "fixed": "exactly {lot_size} of the {n} rows, drawn afresh at each step",
}
_STEP = {
    "poisson": "dp.PoissonSampledDpEvent({lot_size} / {n}, noise)",
    "fixed": "dp.SampledWithoutReplacementDpEvent({n}, {lot_size}, noise)",
}
_NOISE = "Gaussian, from AES-128 in counter mode under a secret key, and rounded to a fixed grid"


def statement(privacy: Mapping[str, Any]) -> str:
    """The page, in Markdown."""
    is_whole, caveats = privacy["total_epsilon"] is not None, privacy["caveats"]
    facts = {
        "unit of privacy": f"one {privacy['unit']}, of {privacy['n']:,}",
        "neighbouring data sets": privacy["neighbours"],
        "sampling": _SAMPLING[privacy["sampling"]].format(**privacy),
        "noise": _NOISE,
        "accountant": f"{privacy['accountant']}, by {privacy['accountant_version']}",
        "δ": f"{privacy['delta']:g}",
        **dict(_tuned_facts(privacy) if is_whole else _searched_facts(privacy)),
        "made": f"on {privacy['date']}, by flowdro {privacy['flowdro_version']}",
        **{f"SHA-256 of {name}": f"`{value}`" for name, value in privacy["sha256"].items()},
    }
    if is_whole:
        opening, recomputing = _guarantee(privacy), _total_code(privacy)
    else:
        (opening, *caveats), recomputing = caveats, _run_code(privacy)
    lines = [
        "# Privacy statement",
        f"\n**{opening}**\n",
        "| | |\n| --- | --- |",
        *(f"| {name} | {value} |" for name, value in facts.items()),
        *_warnings(privacy.get("warnings", ())),
        "\n## What lies outside it\n",
        *(f"- {caveat}" for caveat in caveats),
        *recomputing,
    ]
    return "\n".join(lines) + "\n"


def estimate_in_words(privacy: Mapping[str, Any]) -> str:
    """The estimated error, with its interval."""
    style = ".4g" if privacy["metric"] == "mae" else ".1%"
    low, high = privacy["estimated_error_interval"]
    figure = f"{privacy['estimated_error']:{style}} (95% interval: {low:{style}} to {high:{style}})"
    if privacy["metric"] == "mae":
        return f"{figure}, against labels that are clamped to their declared range"
    return f"{figure}, on rows with a declared label"


def _warnings(warnings: Sequence[str]) -> Iterator[str]:
    if warnings:
        yield "\n## Warnings about the model\n"
        yield from (f"- {warning}" for warning in warnings)


def _guarantee(privacy: Mapping[str, Any]) -> str:
    return (
        "weights.safetensors, preprocessing.json, privacy.json and this page are together "
        f"(ε = {rounded_up(privacy['total_epsilon'])}, δ = {privacy['delta']:g})-differentially "
        f"private for one {privacy['unit']}, with the choice of the settings and the estimate of "
        "the error included."
    )


def _tuned_facts(privacy: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "ε in total", rounded_up(privacy["total_epsilon"])
    yield from _other_neighbours(privacy, "")
    count = len(privacy["tuning"]["candidates"])
    if count == 1:
        yield "tuning", "none: one run, whose settings follow from public facts alone"
    else:
        yield "tuning", f"{count} candidates, all paid for, of which the best trained on"
    if privacy["unit"] == "person":
        yield "a person's part in any sum", "the mean of their rows' bounded parts"
    yield f"estimated {MEASURES[privacy['metric']].name}", estimate_in_words(privacy)


def _searched_facts(privacy: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    tuning = privacy["tuning"]
    yield "training", f"{privacy['steps']:,} steps with noise {privacy['noise_multiplier']:.6g}"
    yield "ε of that training alone", rounded_up(privacy["epsilon"])
    yield from _other_neighbours(privacy, " of that training alone")
    together = f"{tuning['earlier_releases']:,} earlier releases and this one"
    for name, key in (
        (f"ε of the search's {tuning['runs']:,} runs", "epsilon"),
        (f"ε of those with {together}", "epsilon_with_this_release"),
    ):
        yield name, f"{_bound(tuning[key])}: a composition, which is only an indication"
    yield "ε in total", "unknown"


def _other_neighbours(privacy: Mapping[str, Any], scope: str) -> Iterator[tuple[str, str]]:
    if "replacement_epsilon" in privacy:
        yield (
            f"ε{scope} if one {privacy['unit']} is replaced",
            _bound(privacy["replacement_epsilon"]),
        )
        for size, epsilon in privacy["group_epsilons"].items():
            yield f"ε{scope} for a person with {size} rows", _bound(epsilon)


def _bound(epsilon: float | None) -> str:
    return "not finite" if epsilon is None else rounded_up(epsilon)


def _total_code(privacy: Mapping[str, Any]) -> Iterator[str]:
    def listed(name: str, mechanisms: Sequence[Mapping[str, Any]]) -> Iterator[str]:
        yield f"{name} = ["
        for each in mechanisms:
            yield "    sums({rate!r}, {noise!r}, {repeats}),  # {purpose}".format(**each)
        yield "]"

    yield "\n## Recomputing the total ε\n"
    yield (
        f"A secret coin held each {privacy['unit']} out of training, with probability "
        f"{privacy['held_out']:.4g}. So it was read by the mechanisms of one of these lists, and "
        "ε is the greater of theirs. Each mechanism is a number of sums over Poisson samples, and "
        f"its noise is in units of the most that one {privacy['unit']} adds to a sum.\n"
    )
    yield "```python\nimport dp_accounting as dp\n"
    yield "def sums(rate, noise, repeats):"
    yield "    step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))"
    yield "    return dp.SelfComposedDpEvent(step, repeats)\n"
    yield "def cost(events):"
    yield f"    accountant = dp.pld.PLDAccountant(value_discretization_interval={privacy['grid']})"
    yield "    accountant.compose(dp.ComposedDpEvent(events))"
    yield f"    return accountant.get_epsilon({privacy['delta']})\n"
    yield from listed("trained_on", privacy["mechanisms"]["trained_on"])
    yield from listed("held_out", privacy["mechanisms"]["held_out"])
    yield "epsilon = max(cost(trained_on), cost(held_out))\nprint(epsilon)\n```"


def _run_code(privacy: Mapping[str, Any]) -> Iterator[str]:
    run = SampledGaussian(
        *(privacy[key] for key in ("n", "lot_size", "steps", "noise_multiplier", "sampling"))
    )
    accountant = f"dp.rdp.RdpAccountant(None, dp.NeighboringRelation.{run.scheme.relation.name})"
    if privacy["accountant"] == "PLD":
        interval = pld_interval(composed({run: 1}, privacy["delta"]))
        accountant = f"dp.pld.PLDAccountant(value_discretization_interval={interval})"
    yield "\n## Recomputing one training's ε\n"
    yield "```python\nimport dp_accounting as dp\n"
    yield f"noise = dp.GaussianDpEvent({run.noise_multiplier})"
    yield f"event = dp.SelfComposedDpEvent({_STEP[run.sampling].format(**privacy)}, {run.steps})"
    yield f"epsilon = {accountant}.compose(event).get_epsilon({privacy['delta']})"
    yield "print(epsilon)\n```"

"""The privacy statement: one page from which an auditor can recompute the guarantee."""

from collections.abc import Iterator, Mapping
from typing import Any

from flowdro.base.rounding import rounded_up
from flowdro.jobs.pareto.config import NO_GUARANTEE
from flowdro.privacy.dp.accounting import composed, pld_interval
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian

_SAMPLING = {
    "poisson": "Poisson: each row joins each lot on its own, with probability {lot_size} / {n}",
    "fixed": "exactly {lot_size} of the {n} rows, drawn afresh at each step",
}
_RUN = {
    "poisson": "dp.PoissonSampledDpEvent(lot_size / n, dp.GaussianDpEvent(noise))",
    "fixed": "dp.SampledWithoutReplacementDpEvent(n, lot_size, dp.GaussianDpEvent(noise))",
}


def statement(privacy: Mapping[str, Any]) -> str:
    """The page, in Markdown, from the contents of privacy.json. No text of the user's is in it."""
    in_total = " for that training and RDP for the total" * ("selection" in privacy["tuning"])
    start = ", from the weights of the best candidate" * bool(privacy["tuning"].get("finals"))
    facts = {
        "unit of privacy": f"one row, of {privacy['n']:,}",
        "neighbouring data sets": privacy["neighbours"],
        "sampling": _SAMPLING[privacy["sampling"]].format(**privacy),
        "training": f"{privacy['steps']:,} steps with noise multiplier "
        f"{privacy['noise_multiplier']:.6g}{start}",
        "accountant": f"{privacy['accountant']}{in_total}, by {privacy['accountant_version']}",
        "δ": f"{privacy['delta']:g}",
        "ε of that training alone": rounded_up(privacy["epsilon"]),
        **dict(_costs(privacy)),
        **{f"SHA-256 of {name}": f"`{value}`" for name, value in privacy["sha256"].items()},
    }
    recomputed = "one training's" if privacy["total_epsilon"] is None else "the total"
    return "\n".join(
        [
            "# Privacy statement",
            f"\n{_opening(privacy)}\n",
            "| | |\n| --- | --- |",
            *(f"| {name} | {value} |" for name, value in facts.items()),
            "\n## What lies outside it\n",
            *(f"- {caveat}" for caveat in privacy["caveats"] if caveat != NO_GUARANTEE),
            f"\n## Recomputing {recomputed} ε\n",
            "```python",
            *_code(privacy),
            "```\n",
        ]
    )


def _opening(privacy: Mapping[str, Any]) -> str:
    if (total := privacy["total_epsilon"]) is None:
        return f"**{NO_GUARANTEE}**"
    return (
        f"**Everything in this folder is (ε = {rounded_up(total)}, δ = {privacy['delta']:g})-"
        "differentially private, with the choice of its settings included.**"
    )


def _costs(privacy: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    tuning, total = privacy["tuning"], privacy["total_epsilon"]
    if total is None:
        together = f"{tuning['earlier_releases']:,} earlier releases and this one"
        for name, key in (
            (f"ε of the search's {tuning['runs']:,} runs", "epsilon"),
            (f"ε of those with {together}", "epsilon_with_this_release"),
        ):
            value = "not finite" if tuning[key] is None else rounded_up(tuning[key])
            yield name, f"{value}: a composition, which is only an indication"
        yield "ε in total", "unknown"
        return
    if "selection" not in tuning:
        yield "tuning", "none: one run, whose settings follow from public facts alone"
    else:
        selection = tuning["selection"]
        noise = selection["score_noise"]
        law = f"a truncated negative binomial law of shape {selection['shape']:g}"
        yield (
            "tuning",
            "private selection (Papernot and Steinke, 2022): the best of a secret number of "
            f"candidates, {selection['mean']:g} on average, from {law}. Each is drawn "
            "independently from the public list in privacy.json",
        )
        yield (
            "scoring",
            (
                "exact, on the rows that were named as public"
                if noise is None
                else f"mistakes on the training rows, with Gaussian noise of deviation {noise:.6g}"
            ),
        )
    yield "ε that tuning and scoring add", rounded_up(tuning["epsilon"])
    yield "ε in total", rounded_up(total)


def _code(privacy: Mapping[str, Any]) -> Iterator[str]:
    yield "import dp_accounting as dp" + "\nimport numpy as np" * ("selection" in privacy["tuning"])
    yield ""
    yield f"def run(lot_size, steps, noise, n={privacy['n']}):"
    yield f"    return dp.SelfComposedDpEvent({_RUN[privacy['sampling']]}, steps)\n"
    if "selection" in privacy["tuning"]:
        yield from _selection_code(privacy["tuning"])
        yield f"epsilon, _ = dp.rdp.compute_epsilon(orders, tuning + final, {privacy['delta']})"
    else:
        yield f"event = run{_run_of(privacy)}"
        run = SampledGaussian(privacy["n"], *_run_of(privacy), privacy["sampling"])
        accountant = (
            f"dp.rdp.RdpAccountant(None, dp.NeighboringRelation.{run.scheme.relation.name})"
        )
        if privacy["accountant"] == "PLD":
            interval = pld_interval(composed({run: 1}, privacy["delta"]))
            accountant = f"dp.pld.PLDAccountant(value_discretization_interval={interval})"
        yield f"epsilon = {accountant}.compose(event).get_epsilon({privacy['delta']})"
    yield "print(epsilon)"


def _selection_code(tuning: Mapping[str, Any]) -> Iterator[str]:
    """Code for two Rényi curves: that of the `tuning`, and that of the `final` training."""
    selection = tuning["selection"]
    noise, law = selection["score_noise"], f"{selection['mean']}, {selection['shape']}"
    yield "def greatest(events):"
    yield "    curves = [dp.rdp.RdpAccountant(orders).compose(e).rdp for e in events]"
    yield "    return np.max(curves, axis=0, initial=0)\n"
    yield f"orders = {selection['orders']}"
    for name in ("candidates", "finals"):
        runs = sorted({*map(_run_of, tuning[name])})
        yield f"{name} = [{', '.join(f'run{run}' for run in runs)}]"
    yield f"score = {'dp.NoOpDpEvent()' if noise is None else f'dp.GaussianDpEvent({noise})'}"
    yield "candidate = dp.ZCDpEvent(max((greatest(candidates) + greatest([score])) / orders))"
    yield f"tuning = greatest([dp.dp_event.RepeatAndSelectDpEvent(candidate, {law})])"
    yield "final = greatest(finals)"


def _run_of(stored: Mapping[str, Any]) -> tuple[int, int, float]:
    return stored["lot_size"], stored["steps"], stored["noise_multiplier"]

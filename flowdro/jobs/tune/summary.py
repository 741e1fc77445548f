"""What `flowdro tune` says. It is all read from the release, so ε covers it too."""

from flowdro import storage
from flowdro.base.rounding import describe, rounded_up
from flowdro.jobs.release.ledger import Ledger
from flowdro.jobs.tune.config import TuneConfig
from flowdro.privacy.release.statement import estimate_in_words
from flowdro.privacy.tuning.measures import MEASURES
from flowdro.reporting.summary import Summary


def summary(config: TuneConfig) -> Summary:
    """The guarantee, the estimated error, and whatever speaks against the model."""
    out = config.destination
    privacy = storage.RELEASE.read_json(out / "privacy.json")
    units = {"row": "rows", "person": "people"}[privacy["unit"]]
    headline = (
        f"Trained a model on {privacy['n']:,} {units} at a total ε of "
        f"{rounded_up(privacy['total_epsilon'])} (δ = {privacy['delta']:.3g}) for one "
        f"{privacy['unit']}. Its {MEASURES[privacy['metric']].name} is about "
        f"{estimate_in_words(privacy)}."
    )
    notes = [*privacy["warnings"]]
    groups = {k: e for k, e in privacy["group_epsilons"].items() if e is not None}
    if groups:
        costs = ", ".join(f"{rounded_up(epsilon)} with {k} rows" for k, epsilon in groups.items())
        notes.append(f"A person's ε is {costs}. --person keeps each person within the budget.")
    count = len(privacy["tuning"]["candidates"])
    origin = f"the best of {count} candidates" if count > 1 else "from public facts alone"
    notes += [f"Its settings, {origin}: {describe(privacy['settings'])}.", *privacy["caveats"]]
    if config.workers > 1:
        notes.append("--workers had no effect: the candidates train one after another.")
    notes += Ledger.of(config.dataset, config.data).notes()
    return Summary(headline, notes=notes, footer=f"Statement: {out / 'privacy.md'}")

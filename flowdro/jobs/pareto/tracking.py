"""A search's results in Weights & Biases."""

import json
from typing import Any

from flowdro.pareto.terms import Terms
from flowdro.runs.tracking import Tracker


class FrontTracker(Tracker):
    """Logs the best settings at each level of cost, beside the trials and the figures."""

    def publish_front(self, terms: Terms) -> None:
        """Log what the run's record holds."""
        record, found = self.run.record, [terms.cost, terms.fresh, "fresh_sd"]
        figures = {f"baseline/{name}": error for name, error in record["baselines"].items()}
        figures |= {f"hypervolume/{name}": value for name, value in record["hypervolumes"].items()}
        for level in record["levels"]:
            for name in found:
                if level.get(name) is not None:
                    figures[f"best/{terms.cost}-{level['limit']:g}/{name}"] = level[name]
        self.publish(figures)
        names = ["limit", "trial", *found]
        rows = [[*map(level.get, names), _settings(level)] for level in record["levels"]]
        self.log(lambda wandb: {"levels": wandb.Table(columns=[*names, "settings"], data=rows)})


def _settings(level: dict[str, Any]) -> str:
    return json.dumps(level["settings"]) if "settings" in level else "not reached"

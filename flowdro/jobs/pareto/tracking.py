"""A search's results in Weights & Biases."""

import json
from typing import Any

from flowdro.runs.tracking import Tracker

_LEVEL_COLUMNS = ("limit", "trial", "epsilon", "fresh_error", "fresh_sd")


class FrontTracker(Tracker):
    """Logs the best settings at each level of ε, beside the trials and the figures."""

    def publish_front(self) -> None:
        """Log what the run's record holds."""
        record = self.run.record
        figures = {f"baseline/{name}": error for name, error in record["baselines"].items()}
        figures |= {f"hypervolume/{name}": value for name, value in record["hypervolumes"].items()}
        for level in record["levels"]:
            for name in ("epsilon", "fresh_error", "fresh_sd"):
                if level.get(name) is not None:
                    figures[f"best/epsilon-{level['limit']:g}/{name}"] = level[name]
        self.publish(figures)
        columns, rows = [*_LEVEL_COLUMNS, "settings"], [*map(_row, record["levels"])]
        self.log(lambda wandb: {"levels": wandb.Table(columns=columns, data=rows)})


def _row(level: dict[str, Any]) -> list[Any]:
    settings = json.dumps(level["settings"]) if "settings" in level else "not reached"
    return [*map(level.get, _LEVEL_COLUMNS), settings]

"""The settings of the panel of adversaries. Nothing here imports torch."""

from dataclasses import dataclass

from flowdro.base.checks import check_fields, check_positive


@dataclass
class PanelConfig:
    """The adversaries that are trained afresh on each mechanism's output. More finds more.

    Attributes:
        samples: The released training samples that they learn from. A small set is released
            several times, with fresh noise.
        steps: Training steps of the MLP, on batches of 256. The other networks take half as many.
    """

    samples: int = 100_000
    steps: int = 800

    def check(self) -> None:
        check_fields(check_positive, self, "panel", ["samples", "steps"])

"""Every ambiguity set by name, from the most real to the most adverse. Nothing here imports torch.

A `default` one runs wherever it applies, unless the user names others.
"""

from typing import Any

from flowdro.base.registry import Registry

SETS: Registry[Any] = Registry("shift")
SETS.register("any", "flowdro.ambiguity.wasserstein:WassersteinBall", default=True)

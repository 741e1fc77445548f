"""The mechanisms by name, in the order of the results. Nothing here imports torch."""

from typing import TYPE_CHECKING

from flowdro.base.registry import Registry

if TYPE_CHECKING:
    from flowdro.privacy.mechanisms.base import Mechanism

MECHANISMS: "Registry[type[Mechanism]]" = Registry("mechanism")
MECHANISMS.register("dpm", "flowdro.privacy.mechanisms.dpm:WorstCaseFlow", default=True)
MECHANISMS.register("gaussian", "flowdro.privacy.mechanisms.gaussian:GaussianNoise", default=True)
MECHANISMS.register("laplace", "flowdro.privacy.mechanisms.laplace:LaplaceNoise", default=True)
MECHANISMS.register(
    "dpm-minmax", "flowdro.privacy.mechanisms.dpm_minmax:RandomisedFlow", default=True
)

# What `flowdro apply` releases data through, unless it is told otherwise.
APPLIED_BY_DEFAULT = "dpm-minmax"

"""The searches by name. Each is imported when asked for, since most of them need botorch."""

import warnings
from typing import TYPE_CHECKING

from flowdro.base.registry import Registry, load

if TYPE_CHECKING:
    from flowdro.privacy.pareto.searches.base import Search

SEARCHES: "Registry[type[Search]]" = Registry("search")
SEARCHES.register("exact", "flowdro.privacy.pareto.searches.exact:ExactSearch")
SEARCHES.register("grid", "flowdro.privacy.pareto.searches.grid:GridSearch")
SEARCHES.register("hvpoi", "flowdro.privacy.pareto.searches.hvpoi:HVPoISearch")
SEARCHES.register("nehvi", "flowdro.privacy.pareto.searches.nehvi:NEHVISearch")
SEARCHES.register("random", "flowdro.privacy.pareto.searches.random:RandomSearch")


def search_class(name: str, *, curves: bool = False) -> type["Search"]:
    """The search of that name. With `curves`, the variant of `exact` that reads them."""
    SEARCHES.check(name)
    with warnings.catch_warnings():
        # Importing botorch sets off one of torch's deprecations, which no user can act on.
        warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning)
        return (
            load("flowdro.privacy.pareto.searches.curves:CurveSearch") if curves else SEARCHES[name]
        )

"""Every attack by name. Nothing here imports torch."""

from typing import Any

from flowdro.base.registry import Registry

# The rows that no single attack makes: the worst choice among all their moves, which is `exact` if
# a certificate's solver took part; and the certificate's bound.
COMBINED, EXACT, CERTIFIED = "combined", "exact", "certified"

# The attacks that are trained first, which `--flows` names.
FLOWS: Registry[Any] = Registry("flow")
FLOWS.register("flow", "flowdro.attacks.flow:FlowAttack", default=True)
FLOWS.register("guided-flow", "flowdro.attacks.flow:GuidedFlowAttack", default=True)

# Those that `--evaluation.methods` names.
ATTACKS: Registry[Any] = Registry("method")
ATTACKS.register("flow+refine", "flowdro.attacks.refine:FlowRefinement", default=True)
ATTACKS.register("refine", "flowdro.attacks.refine:Refinement", default=True)
ATTACKS.register("pgd-l2", "flowdro.attacks.pgd:L2PGD", default=True)
ATTACKS.register("pgd-linf", "flowdro.attacks.pgd:LinfPGD", default=True)
ATTACKS.register("wrm", "flowdro.attacks.wrm:WRM", default=True)
ATTACKS.register("black-box", "flowdro.attacks.black_box:BlackBox")

"""How the budget is spent. Only public facts decide, so the plan may be published."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian

from flowdro.privacy.dp.accounting import calibrated, composed
from flowdro.privacy.dp.composition import Noised, epsilon_of, grid_for
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian, steps_in
from flowdro.privacy.pareto.space import Settings
from flowdro.privacy.tuning.candidates import PublicFacts, listed, well_chosen

CANDIDATES, OFFSET_ROUNDS = 8, 3
TRIALS, SCORES, SHARES, OFFSETS = "candidates", "their scores", "class shares", "intercept"
FINAL, ESTIMATE = "training", "error estimate"

# Gaussian mechanisms compose by adding 1/σ², and these are shares of that sum. The training gets
# what is left. The estimate reads other units, so it takes nothing from the training.
_SHARES = {TRIALS: 0.16, SCORES: 0.02, SHARES: 0.01, OFFSETS: 0.04, ESTIMATE: 0.25}
# The best candidate trains for twice the epochs in all, and has this share of them as a candidate.
_TRIAL_LENGTH = 1 / 8
# Candidates can be told apart while √parameters / (n·ε), which scales the noise, is below this.
_MOST_NOISE = 0.003
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 3000


@dataclass(frozen=True)
class Plan:
    """What `flowdro.tune` will compute from the private rows.

    Attributes:
        epsilon: The total, which is just within the budget.
        unit: `row` or `person`. There are `n` of them.
        candidates: The settings that are tried. If there is only one, it is simply trained.
        held_out: The chance that a unit is kept from training, to estimate the error on.
        training: The mechanisms that read the other units, whose costs compose.
        estimate: The mechanism that reads the held-out units.
        grid: That of the privacy loss distributions.
    """

    epsilon: float
    delta: float
    unit: str
    n: int
    candidates: list[Settings]
    held_out: float
    training: list[Noised]
    estimate: Noised
    grid: float

    def noise(self, purpose: str) -> float | None:
        """The noise of the mechanism with this purpose, if there is one."""
        return next((each.noise for each in self.training if each.purpose == purpose), None)

    def run(self, purpose: str) -> SampledGaussian:
        """The DP-SGD of one of the `TRIALS`, or the `FINAL` one."""
        (mechanism,) = (each for each in self.training if each.purpose == purpose)
        steps = mechanism.repeats // (len(self.candidates) if purpose == TRIALS else 1)
        lot_size = self.candidates[0]["lot_size"]
        return SampledGaussian(self.n, lot_size, steps, mechanism.noise, "poisson")


def make_plan(
    facts: PublicFacts,
    epsilon: float,
    delta: float,
    *,
    unit: str = "row",
    count: int | None = None,
    wanted: Collection[str] = (SCORES, OFFSETS),
    seed: int = 0,
) -> Plan:
    """Spend all of ε on `count` candidates; or by default on as many as suit the model.

    Args:
        wanted: Which of `SCORES`, `SHARES` and `OFFSETS` are to be computed from private rows.

    Example:
        >>> plan = make_plan(PublicFacts(1000, 5, 2.0, {}), epsilon=1, delta=1e-5)
        >>> [each.purpose for each in plan.training], 0.99 < plan.epsilon <= 1
        (['training', 'intercept'], True)
    """
    if count is None:
        count = CANDIDATES if _gains_from_tuning(facts, epsilon) else 1
    candidates = listed(facts, epsilon, count, seed) if count > 1 else [well_chosen(facts, epsilon)]
    count, lot_size = len(candidates), candidates[0]["lot_size"]
    steps = steps_in(candidates[0]["epochs"], facts.n, lot_size)
    sigma, grid = (
        get_sigma_gaussian(epsilon, delta),
        grid_for(epsilon, steps if count == 1 else 4 * steps),
    )

    def gaussian(purpose: str, repeats: int) -> Noised:
        return Noised(purpose, 1.0, _rounded(sigma * (repeats / _SHARES[purpose]) ** 0.5), repeats)

    def run_of(steps: int, share: float) -> SampledGaussian:
        """With the noise that the central limit theorem suggests, from which a search starts."""
        noise = math.log1p(share * (facts.n / lot_size / sigma) ** 2 / steps) ** -0.5
        return SampledGaussian(facts.n, lot_size, steps, noise, "poisson")

    before = [gaussian(SHARES, 1)] if SHARES in wanted else []
    after = [gaussian(OFFSETS, OFFSET_ROUNDS)] if OFFSETS in wanted else []
    if count > 1:
        trial_steps = math.ceil(2 * steps * _TRIAL_LENGTH)
        steps = 2 * steps - trial_steps
        cost = get_epsilon_gaussian(sigma / _SHARES[TRIALS] ** 0.5, delta)
        trials = run_of(count * trial_steps, _SHARES[TRIALS])
        trials = calibrated(trials, cost, lambda run: composed({run: 1}, delta))
        before.append(Noised.of(TRIALS, trials)._replace(noise=_rounded(trials.noise_multiplier)))
        if SCORES in wanted:
            before.append(gaussian(SCORES, count))

    def mechanisms(final: SampledGaussian) -> list[Noised]:
        final = replace(final, noise_multiplier=_rounded(final.noise_multiplier))
        return [*before, Noised.of(FINAL, final), *after]

    final = calibrated(
        run_of(steps, 1), epsilon, lambda run: epsilon_of(mechanisms(run), delta, grid)
    )
    training, estimate = mechanisms(final), gaussian(ESTIMATE, 1)
    total = max(epsilon_of(training, delta, grid), epsilon_of([estimate], delta, grid))
    held_out = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / facts.n)
    return Plan(total, delta, unit, facts.n, candidates, held_out, training, estimate, grid)


def _gains_from_tuning(facts: PublicFacts, epsilon: float) -> bool:
    """A rule finds a linear model's settings as well as tuning does, and no other model's."""
    noise = math.sqrt(facts.parameters) / (facts.n * epsilon)
    return facts.input_norm is None and noise < _MOST_NOISE


def _rounded(noise: float) -> float:
    """To as many digits as the statement shows."""
    return float(f"{noise:.6g}")

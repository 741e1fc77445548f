"""Gaussian processes with a Matérn-5/2 kernel, fitted by botorch."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from botorch.exceptions import ModelFittingError
from botorch.models import SingleTaskGP
from botorch.models.utils.gpytorch_modules import get_covar_module_with_dim_scaled_prior
from botorch.optim.fit import fit_gpytorch_mll_scipy
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel, MaternKernel, ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior
from torch import Tensor

from flowdro.privacy.pareto.space import Array

# A step of the fit is cubic in the points, and this many fix a few length scales well enough.
FIT_POINTS = 96
FIT_OPTIONS = {"maxiter": 40, "ftol": 1e-4}

# A kernel for so many features. The usual one has a length scale for each, under botorch's prior.
KernelMaker = Callable[[int], Kernel]
matern: KernelMaker = partial(get_covar_module_with_dim_scaled_prior, use_rbf_kernel=False)


def trend_and_rest(features: int, last: int = 1) -> Kernel:
    """A trend in so many of the `last` features, plus a smaller function of them all.

    Under one kernel, a strong trend makes every other feature look as if it hardly mattered.
    """
    trend = _smooth(range(features - last, features))
    return trend + _scaled(_smooth(range(features)), LogNormalPrior(-2.0, 1.5))


def shared_by_group(feature: int) -> Kernel:
    """A curve in the feature before this one, for each whole number that this feature takes."""
    same = MaternKernel(active_dims=[feature])
    same.lengthscale = 0.01
    same.raw_lengthscale.requires_grad_(False)
    return _scaled(same * _smooth([feature - 1]), LogNormalPrior(-4.0, 1.0))


def _smooth(features: Sequence[int]) -> Kernel:
    return MaternKernel(
        ard_num_dims=len(features),
        active_dims=features,
        lengthscale_prior=LogNormalPrior(math.log(0.4 * math.sqrt(len(features))), 0.7),
        lengthscale_constraint=GreaterThan(0.025),
    )


def _scaled(kernel: Kernel, prior: LogNormalPrior) -> Kernel:
    # Without a floor, a long step of the fit rounds the scale to 0, which its prior refuses.
    return ScaleKernel(kernel, outputscale_prior=prior, outputscale_constraint=GreaterThan(1e-4))


class Surrogate:
    """A GP of one objective. It is small and in float64, so it stays on the CPU.

    Attributes:
        model: The botorch model, which holds every observation.
    """

    def __init__(self, features: Array, targets: Array, shape: KernelMaker = matern) -> None:
        x, y = torch.from_numpy(features), torch.from_numpy(targets)[:, None]
        kernel = _scaled(shape(x.shape[1]), LogNormalPrior(0.5, 1.0))
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            self.model = cast(Any, SingleTaskGP(x, y, covar_module=kernel))
            self._x, self._y = x, self.model.train_targets
            some = torch.linspace(0, len(x) - 1, min(len(x), FIT_POINTS)).round().long()
            self.model.set_train_data(x[some], self._y[some], strict=False)
            likelihood = ExactMarginalLogLikelihood(self.model.likelihood, self.model)
            fit = fit_gpytorch_mll_scipy(likelihood, options=FIT_OPTIONS)
        if not np.isfinite(fit.fval):
            raise ModelFittingError(f"the marginal likelihood is {fit.fval}")
        self.model.set_train_data(self._x, self._y, strict=False)
        self.model.eval().requires_grad_(False)
        self._offset = self.model.outcome_transform.means.item()
        self._scale = self.model.outcome_transform.stdvs.item()
        self._factorise()

    def predict(self, features: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of the noiseless objective, each of shape (n,)."""
        mean, variance = self._standardised(torch.from_numpy(features))
        return self._offset + self._scale * mean.numpy(), self._scale * variance.sqrt().numpy()

    def observe(self, features: Array, targets: Array) -> None:
        """Condition on the fitted data and on these, in place of any earlier additions."""
        standardised = torch.from_numpy((targets - self._offset) / self._scale)
        self._x = torch.cat([self.model.train_inputs[0], torch.from_numpy(features)])
        self._y = torch.cat([self.model.train_targets, standardised])
        self._factorise()

    def believe(self, features: Array) -> None:
        """Take the prediction at these points as observed, as a stand-in for pending trials."""
        x = torch.from_numpy(features)
        self._x, self._y = torch.cat([self._x, x]), torch.cat([self._y, self._standardised(x)[0]])
        self._factorise()

    def _factorise(self) -> None:
        gram = self.model.covar_module(self._x).to_dense()
        gram.diagonal().add_(self.model.likelihood.noise)
        self._cholesky = torch.linalg.cholesky(gram)
        residual = self._y - self.model.mean_module.constant
        self._weights = torch.cholesky_solve(residual[:, None], self._cholesky)[:, 0]

    def _standardised(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # botorch's posterior would build the covariance between thousands of candidates.
        cross = self.model.covar_module(self._x, x).to_dense()
        explained = torch.linalg.solve_triangular(self._cholesky, cross, upper=False)
        variance = self.model.covar_module(x, diag=True) - explained.square().sum(dim=0)
        return self.model.mean_module.constant + self._weights @ cross, variance.clamp(min=1e-12)


class Warp:
    """Linear up to the median of some values, and logarithmic far beyond it.

    Bad settings are worse by tenths, and good ones differ by thousandths. A stationary GP of the
    plain values would spend itself on the bad ones. One of the logit would spend itself on errors
    near 0, which all have much the same hypervolume.

    Attributes:
        targets: The given values on this scale.
    """

    def __init__(self, values: Array) -> None:
        self._knee = np.median(values)
        self._width = self._knee - values.min() or np.ptp(values) or 1.0
        z = (values - self._knee) / self._width
        self.targets = np.minimum(z, 0) + np.arcsinh(np.maximum(z, 0))

    def undo(self, warped: Array) -> Array:
        """Warped values, back on the scale that was given."""
        return self._knee + self._width * (np.minimum(warped, 0) + np.sinh(warped.clip(0, 20)))

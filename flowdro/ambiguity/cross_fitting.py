"""Small boosted trees that predict each row from the other rows only."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

FOLDS = 5
# scikit-learn's trees take at most 255 categories. The rarer ones are treated as missing.
_MOST_CATEGORIES = 100
_MOST_FITTED_VALUES = 1 << 19


def folds_of(count: int) -> np.ndarray:
    """A random fold for each row, the same at every call."""
    return np.random.default_rng(0).permutation(count) % FOLDS


def cross_fit(
    features: pd.DataFrame,
    target: np.ndarray,
    weights: np.ndarray,
    fitted_on: np.ndarray | None = None,
) -> np.ndarray:
    """An estimate of E[target | features] for each row, by trees that did not see its fold.

    Args:
        fitted_on: A mask of the rows to learn from; by default, all.
    """
    categorical = (features.dtypes == "category").to_numpy()
    values = np.column_stack([_numbers(cells) for _, cells in features.items()])
    usable = weights > 0 if fitted_on is None else (weights > 0) & fitted_on
    folds, estimates = folds_of(len(values)), np.zeros(len(values))
    most = max(_MOST_FITTED_VALUES // values.shape[1], 2000)
    for fold in np.unique(folds):
        rows = np.random.default_rng(fold).permutation(np.flatnonzero(usable & (folds != fold)))
        rows = rows[:most]
        given = ~np.isnan(values[rows]).all(axis=0)
        if not given.any():
            continue
        trees = HistGradientBoostingRegressor(
            max_iter=40,
            max_leaf_nodes=8,
            min_samples_leaf=int(np.clip(len(rows) // 50, 5, 100)),
            max_bins=127,
            categorical_features=categorical[given],
            early_stopping=False,
            random_state=0,
        )
        # Weights make the binning several times slower, even if they are all equal.
        relative = weights[rows] / weights[rows].mean() if np.ptp(weights[rows]) else None
        trees.fit(values[rows][:, given], target[rows], sample_weight=relative)
        estimates[folds == fold] = trees.predict(values[folds == fold][:, given])
    return estimates


def _numbers(cells: pd.Series) -> np.ndarray:
    if cells.dtype != "category":
        return cells.to_numpy(float)
    codes = cells.cat.set_categories(cells.value_counts().index[:_MOST_CATEGORIES].tolist())
    return np.where(codes.isna(), np.nan, codes.cat.codes)

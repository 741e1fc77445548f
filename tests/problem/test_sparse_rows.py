import numpy as np
import pytest
from scipy import sparse
from xgboost import XGBClassifier

import flowdro

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2)).round(2) * (RNG.random((200, 2)) < 0.7)
Y = ((X[:, 0] == 0) | (X[:, 1] > 1)).astype(int)
MODEL = XGBClassifier(n_estimators=4, max_depth=2, n_jobs=1).fit(sparse.csr_matrix(X), Y)


def test_a_model_that_takes_an_absent_entry_for_a_gap_gets_sparse_rows():
    x, y = sparse.coo_array(X[:20]), Y[:20]
    result = flowdro.assess(MODEL, (x, y), radius=0.2, shifts=["any"], steps=4)
    assert result.clean == MODEL.score(x.tocsr(), y) > MODEL.score(X[:20], y)
    assert result.worst == MODEL.score(sparse.csr_matrix(result.rows.to_numpy()), y)
    # Putting a small value to 0 leaves it out.
    zeroed = X[:20] * np.c_[np.abs(X[:20, 0]) > 0.2, np.ones(20)]
    assert result.certified <= result.worst <= MODEL.score(sparse.csr_matrix(zeroed), y)


def test_stored_zeros_are_refused():
    x = sparse.csr_matrix(X)
    x.data[0] = 0
    with pytest.raises(flowdro.InputError, match="eliminate_zeros"):
        flowdro.assess(MODEL, (x, Y), radius=0.2)

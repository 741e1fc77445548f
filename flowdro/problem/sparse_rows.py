"""Rows in a sparse matrix, which the solvers see dense and the model gets sparse."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from flowdro.base.errors import InputError
from flowdro.datamodules.core.origins import is_blurred
from flowdro.problem.digits import Digits

MAX_SPARSE_CELLS = 1 << 25


class SparseRows(Digits):
    """Gives samples back as a sparse matrix, since XGBoost takes what one leaves out for a gap.

    Attributes:
        dense: The rows as an array.
    """

    def __init__(self, matrix: Any) -> None:
        if math.prod(matrix.shape) > MAX_SPARSE_CELLS:
            raise InputError(
                f"the sparse matrix has shape {matrix.shape}, and every cell may move. The limit "
                f"is {MAX_SPARSE_CELLS:,} cells, so give fewer rows."
            )
        if matrix.tocsr().nnz != matrix.tocsr().count_nonzero():
            raise InputError(
                "the sparse matrix stores some zeros and leaves out others, which a model may tell "
                "apart. Call its eliminate_zeros(), or give an array."
            )
        self.dense = matrix.toarray().astype(np.float64)
        if is_blurred(self.dense):
            raise InputError(
                "a column of the sparse matrix lies too far from zero for float32. Give an array."
            )
        super().__init__(self.dense)

    def given(self, x: np.ndarray) -> Any:
        return sparse.csr_matrix(self.restored(x))

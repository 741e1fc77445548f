"""A sample's nearest adversarial example as a mixed-integer linear program, which HiGHS solves."""

import math
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from flowdro.bounds.tree_reach import Question, Reply

_OPTIONS: dict[str, str | float] = {
    # With presolve, HiGHS has called feasible programs infeasible, which would certify too much.
    "presolve": "off",
    "mip_rel_gap": 1e-3,
    "threads": 1,
    # The work lies in the proof, and an attack has found a good solution already.
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_detect_symmetry": False,
}

# The work of building a program, for each entry of its matrix; and that between two of the solver's
# checks for an interruption, for each entry and for each pair of an entry and a row.
_BUILDING_WORK, _ENTRY_WORK, _PAIR_WORK = 3e-7, 5e-7, 4e-10
# The first relaxation cannot be interrupted, and takes about as long as so many checks.
_LEAST_CHECKS = 5


def solve_program(question: Question, cap: float, limit: float) -> Reply:
    """A variable from 0 to 1 for each leaf and each cell. Whole cells imply whole leaves."""
    leaves, cells = len(question.gains), len(question.cells)
    unit = cap if math.isfinite(cap) else 1.0
    costs = question.costs / unit
    matrix, lower, upper = _constraints(question, costs, cap / unit)
    work = _BUILDING_WORK * matrix.nnz
    check_work = matrix.nnz * (_ENTRY_WORK + _PAIR_WORK * matrix.shape[0])
    if _LEAST_CHECKS * check_work > limit:
        return Reply(0.0, None, work, is_final=False)

    program = highspy.HighsLp()
    program.num_row_, program.num_col_ = matrix.shape
    program.col_cost_ = np.r_[np.zeros(leaves), costs]
    program.col_lower_, program.col_upper_ = np.zeros(leaves + cells), np.ones(leaves + cells)
    program.row_lower_, program.row_upper_ = lower, upper
    entries, kinds = program.a_matrix_, highspy.HighsVarType
    entries.start_, entries.index_, entries.value_ = matrix.indptr, matrix.indices, matrix.data
    program.integrality_ = [kinds.kContinuous] * leaves + [kinds.kInteger] * cells
    solver, checks = _solved(program, most_checks=limit / check_work)

    status, info, statuses = solver.getModelStatus(), solver.getInfo(), highspy.HighsModelStatus
    work += checks * check_work
    if status == statuses.kInfeasible:
        return Reply(cap, None, work, is_final=True)
    if status not in (statuses.kOptimal, statuses.kInterrupt):
        return Reply(0.0, None, work, is_final=False)
    chosen = None
    if info.primal_solution_status == highspy.kSolutionStatusFeasible:
        chosen = np.flatnonzero(np.array(solver.getSolution().col_value)[leaves:] > 0.5)
    bound = unit * float(np.clip(np.nan_to_num(info.mip_dual_bound) - 1e-6, 0, cap / unit))
    return Reply(bound, chosen, work, is_final=status == statuses.kOptimal)


def _constraints(
    question: Question, costs: np.ndarray, cap: float
) -> tuple[sparse.csc_array, np.ndarray, np.ndarray]:
    """A matrix, and the limits of its rows. No side has more of its leaves than of its cells."""
    leaves, depth = question.paths.shape
    is_binding = ~question.allowed.all(axis=1)
    places = question.paths.ravel(), np.arange(leaves).repeat(depth)
    below = sparse.csr_array((np.ones(leaves * depth), places), (len(question.allowed), leaves))
    allowed = question.allowed[is_binding]
    is_own = question.column == question.column[allowed.argmin(axis=1), None]
    into = sparse.csr_array(allowed & is_own, dtype=float)
    blocks = [
        [_one_of(question.tree), None],
        [None, _one_of(question.column)],
        [below[np.flatnonzero(is_binding)], -into],
        [question.gains[None], None],
        [None, costs[None]],
    ]
    matrix = sparse.block_array(blocks, format="csc")
    ones = np.ones(matrix.shape[0] - len(allowed) - 2)
    lower = np.r_[ones, np.full(len(allowed), -np.inf), question.needed, -np.inf]
    return matrix, lower, np.r_[ones, np.zeros(len(allowed)), np.inf, cap]


def _one_of(groups: np.ndarray) -> sparse.csr_array:
    """A row of ones for each group."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def _solved(program: highspy.HighsLp, most_checks: float) -> tuple[highspy.Highs, int]:
    """A solver that has run, and how often it has checked for an interruption.

    That count is the same in every run, which a time would not be.
    """
    checks = 0

    def interrupt(event: Any) -> None:
        nonlocal checks
        checks += 1
        if checks > most_checks:
            event.interrupt()

    solver = highspy.Highs()
    solver.silent()
    for name, value in _OPTIONS.items():
        solver.setOptionValue(name, value)
    solver.cbMipInterrupt.subscribe(interrupt)
    solver.passModel(program)
    solver.run()
    return solver, checks

"""Fits a generalised linear model: minimises  sum(weight loss(y, x.w + b)) + l2 |w|^2 / 2 + l1 |w|_1.

Coefficients are theta[output, feature + 1], with the intercept last.

    shard.py        the only code that sees the rows. Gradients and Hessians are sums over them
    scales.py       the units in which the problem is preconditioned and `tol` is measured
    curvature.py    three approximations of the Hessian, and what each costs
    directions.py   quasi-Newton and proximal Newton steps
    solver.py       the line search, the stopping rule and the starting point
"""

from fastml._glm.scales import Penalty
from fastml._glm.shard import Shard
from fastml._glm.solver import Solver

__all__ = ["Penalty", "Shard", "Solver"]

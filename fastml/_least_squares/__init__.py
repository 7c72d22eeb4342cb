"""Solvers for min over coef and intercept of  sum w (y - x . coef - intercept)^2 + alpha |coef|^2.

problem.py    the rows, and the passes that solvers make over them
triangle.py   from moments to coefficients, with no further look at the rows
tall.py       one pass, then a stable factor and refinement where the conditioning asks for them
wide.py       the dual system, for more columns than rows
iterative.py  for large sparse or constrained problems
spectrum.py   all values of alpha at once, with their leave-one-out errors
solve.py      the choice among them
"""

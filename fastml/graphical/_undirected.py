"""What Markov random fields of any shape share: the partition function, and approximate inference."""

import math
import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._native import local_updates
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.graphical._junction import impossible
from fastml.graphical._model import GraphicalModel, check_options, draw_seed


class Field(GraphicalModel):
    """P(x) = exp(-E(x)) / Z, where the energy E is a sum of tables."""

    @abstractmethod
    def _energy(self, state: Array) -> float: ...

    def _complete(self, assignment: Any, what: str) -> Array:
        state = self._names.observe(assignment)
        if state.min() < 0:
            raise ValueError(
                f"{what} gives no state for the variable {self._names.variable(int(state.argmin()))!r}."
            )
        return state

    def energy(self, assignment: Any) -> float:
        """The energy of one state of every variable."""
        return self._energy(self._complete(assignment, "The assignment"))

    def log_partition(self, evidence: Any = None) -> float:
        """The logarithm of the sum of exp(-energy) over the assignments that agree with the evidence."""
        state = self._names.observe(evidence)
        return self._tree(state).log_total(state)

    def log_probability(self, evidence: Any) -> float:
        """The logarithm of the probability that these variables are in these states: -inf if they cannot be."""
        whole = self.log_partition()
        if whole == -math.inf:
            raise ValueError("The field forbids every assignment, so it defines no probabilities.")
        return self.log_partition(evidence) - whole

    def loopy_marginals(
        self, evidence: Any = None, *, max_iter: int = 200, tol: float = 1e-6, damping: float = 0.0
    ) -> Any:
        """Marginals by loopy belief propagation: exact on a tree, and approximate otherwise.

        Parameters
        ----------
        evidence : optional
            As for `marginals`, whose form the result has.
        max_iter : int
            The most sweeps over the factors. Reaching it gives a ConvergenceWarning.
        tol : float
            It stops when no update in a sweep would change a log-probability by more.
        damping : float in [0, 1)
            The share of each old message that is kept, in logarithms. It calms oscillation.
        """
        check_options("loopy_marginals", max_iter=max_iter, tol=tol, damping=damping)
        graph, state, start = self._graph, self._names.observe(evidence), self._names.state_start
        require_memory(len(graph.scope) * (12 + 8 * graph.sizes.mean()), "Belief propagation")
        flat = np.empty(start[-1])
        n_sweeps, change, possible = local_updates.propagate(
            graph, state, start, flat, max_iter, tol, damping, thread_count()
        )
        count("belief propagation sweeps", n_sweeps)
        if not possible:
            raise impossible()
        if change > tol:
            message = (
                f"Belief propagation had not settled after {n_sweeps} sweeps. Raise damping or max_iter."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self._names.marginals(flat)

    def gibbs(
        self,
        n_samples: int = 1,
        evidence: Any = None,
        *,
        burn_in: int = 100,
        thin: int = 1,
        random_state: Any = None,
        as_frame: bool = True,
    ) -> Any:
        """Correlated samples from one Gibbs chain, in the form that `sample` gives.

        A sweep redraws each unobserved variable given the others. The first `burn_in` sweeps are dropped,
        and then every `thin`-th is kept.
        """
        check_options(
            "gibbs",
            n_samples=n_samples,
            burn_in=burn_in,
            thin=thin,
            random_state=random_state,
            as_frame=as_frame,
        )
        state = self._names.observe(evidence)
        codes = self._empty_codes((int(n_samples), len(state)))
        if not local_updates.gibbs(
            self._graph, state, draw_seed(random_state), burn_in, thin, codes, thread_count()
        ):
            raise ValueError(
                "The chain reached no assignment of positive probability. Either the evidence is impossible, "
                "or burn_in is too short."
            )
        return self._names.samples(codes) if as_frame else codes

"""Two ways to carry a posterior over hypotheses through time."""

import math

import numpy as np

from probface.inference.scoring import log_sum_exp


def normalise(log_weights: np.ndarray) -> np.ndarray:
    return log_weights - log_sum_exp(log_weights)


class Accumulating:
    """Bayes' rule for a fixed hypothesis and independent observations (Matsui et al. 2006, eq. 9)."""

    def __init__(self, log_prior: np.ndarray) -> None:
        self.log_posterior = log_prior

    def update(self, log_evidence: np.ndarray, elapsed: float, trust: float = 1.0) -> bool:
        """Take in one observation, and say whether the hypothesis has probably just changed."""
        self.log_posterior = normalise(self.log_posterior + log_evidence)
        return False

    def predict(self, elapsed: float) -> np.ndarray:
        """The log-posterior after a time without observations."""
        return self.log_posterior


class Switching(Accumulating):
    """For a hypothesis that may change, seen through observations that share most of their error.

    While it stays, the log-odds are the prior's plus the time-weighted *mean* of the observations'
    log-odds, so more of them steady the answer but cannot inflate it. At ``rate`` times a second it is
    drawn anew from the prior. The two branches are merged after each observation.
    """

    def __init__(self, log_prior: np.ndarray, rate: float, memory: float, independent_after: float) -> None:
        super().__init__(log_prior)
        self.log_prior, self.rate, self.memory, self.independent_after = log_prior, rate, memory, independent_after
        self.weight = 0.0

    def update(self, log_evidence: np.ndarray, elapsed: float, trust: float = 1.0) -> bool:
        """``trust`` scales both what the observation says and its weight in the mean."""
        log_evidence = trust * log_evidence
        restarted = normalise(self.log_prior + log_evidence)
        if not self.weight:
            self.log_posterior, self.weight = restarted, trust * self.independent_after
            return False
        stay, switch = self._transition(elapsed)
        stay, switch = normalise(
            np.array(
                [
                    stay + log_sum_exp(self.log_posterior + log_evidence),
                    switch + log_sum_exp(self.log_prior + log_evidence),
                ]
            )
        )
        old, new = self.weight * math.exp(-elapsed / self.memory), trust * min(elapsed, self.independent_after)
        gain = new / (old + new)
        stayed = normalise((1 - gain) * self.log_posterior + gain * restarted) if gain < 1 else restarted
        self.log_posterior = np.logaddexp(stay + stayed, switch + restarted)
        self.weight = math.exp(stay) * old + new
        return bool(switch > stay)

    def predict(self, elapsed: float) -> np.ndarray:
        stay, switch = self._transition(elapsed)
        return np.logaddexp(stay + self.log_posterior, switch + self.log_prior)

    def _transition(self, elapsed: float) -> tuple[float, float]:
        return -self.rate * elapsed, math.log(max(-math.expm1(-self.rate * elapsed), 1e-300))

"""Which items are best. The best of many estimates is too high, so they are shrunk, and ranks are drawn.

    estimate = quality + its own error + errors that items share

The qualities' prior is learned from the items where they are enough to show its shape, and is otherwise
normal. Shared errors are drawn and added, never inferred from how the items lie. Their shape is a function of
the estimates, so it could explain any spread between items away.
"""

import numpy as np

from selbias.intervals import critical_value
from selbias.results.leaderboard import learned_prior, normal_prior
from selbias.results.leaderboard.evidence import Evidence
from selbias.results.leaderboard.ranks import ranks_of

__all__ = ["Evidence", "standings"]


def standings(evidence: Evidence, top: int, tail: float) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    beliefs = learned_prior.beliefs(evidence) or normal_prior.beliefs(evidence, random)
    estimates, scores = beliefs.estimates.clip(*evidence.scale), np.array([-1, 1]) * critical_value(tail)
    lower, upper = beliefs.widened(scores, np.linalg.norm(evidence.factors, axis=1)).clip(*evidence.scale)
    return {
        "estimate": estimates,
        "lower": np.minimum(lower, estimates),
        "upper": np.maximum(upper, estimates),
        **ranks_of(beliefs, evidence.factors, top, tail, random)._asdict(),
    }

"""What the two papers prove, as numbers."""

from selbias.theory.bandit import fixed_points, limit_map
from selbias.theory.marketplace import gap_threshold, regret_bound

__all__ = ["fixed_points", "gap_threshold", "limit_map", "regret_bound"]

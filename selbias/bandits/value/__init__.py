"""What a policy would earn, from a log with propensities."""

from selbias.bandits.value.estimate import policy_value
from selbias.bandits.value.result import PolicyValue

__all__ = ["PolicyValue", "policy_value"]

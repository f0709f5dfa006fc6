"""A score is the item's standing at the time, which drifts, plus what it knows of this user.

Only the second part belongs in a rating. The standing is measured by the item's last few scores.
"""

from dataclasses import dataclass

import numpy as np

from selbias.checks import FAIL_LEVEL, two_sided
from selbias.compiled import compiled
from selbias.logs.slates import Slates
from selbias.ratings.histories import Histories

# Scores of one item. More would lag behind its standing, and fewer would add noise.
_LOOK_BACK = 4
# An item's first ratings make its score jump from whatever a new item is given, so slopes leave them out.
_SETTLING = 2


@dataclass(frozen=True)
class Drift:
    surprise: np.ndarray
    """Each slot's score less the item's standing."""
    order: np.ndarray
    """The ratings that slopes use, by item, then time."""
    histories: Histories

    @classmethod
    def find(cls, slates: Slates, score: np.ndarray) -> "Drift | None":
        """`score` is centred by item. Visits go in the order of their times, and then of their events."""
        time = np.zeros(len(slates.chosen)) if slates.time is None else slates.time
        visits = np.argsort(time, kind="stable")[: np.count_nonzero(~np.isnan(time))]
        standing = _standing(visits, slates.starts, slates.item, score, len(slates.items))
        is_timed = slates.by_slot(~np.isnan(time))
        # If only visits that ended in a choice have a time, their scores run high.
        lift = np.bincount(slates.item, score * is_timed) / np.bincount(slates.item, is_timed).clip(1)
        standing = (standing - lift[slates.item]) * is_timed
        products = standing * (score - lift[slates.item])
        if products.sum() <= 0 or two_sided(products.sum() / np.linalg.norm(products)) > FAIL_LEVEL:
            return None
        item = slates.item[slates.chosen[slates.rated]]
        order = np.lexsort((time[slates.rated], item))
        order = order[Histories(item[order]).before >= _SETTLING]
        return cls(score - standing, order, Histories(item[order]))

    def weights(self, instrument: np.ndarray) -> np.ndarray:
        """`Histories.weights`, in the ratings' own order. A mean of few earlier values counts for less."""
        weights, before = np.zeros(len(instrument)), self.histories.before
        weights[self.order] = self.histories.weights(instrument[self.order], before / (before + 1))
        return weights


@compiled()
def _standing(
    visits: np.ndarray, starts: np.ndarray, item: np.ndarray, score: np.ndarray, items: int
) -> np.ndarray:
    standing, seen, last = np.zeros(len(score)), np.zeros(items, np.intp), np.zeros((items, _LOOK_BACK))
    for visit in visits:
        for slot in range(starts[visit], starts[visit + 1]):
            count = seen[item[slot]]
            standing[slot] = last[item[slot]].sum() / min(count, _LOOK_BACK) if count else score[slot]
            last[item[slot], count % _LOOK_BACK] = score[slot]
            seen[item[slot]] += 1
    return standing

"""Sums never forget, so a value that would outweigh all others must not get into them."""

import numpy as np

from selbias.bandits.iv.design import Design

# Absurd is this many root mean squares from the centre, and a tenth as many times the centre itself.
_FAR = 1e4
# The reach of a column that has only ever been 0.
_FROM_NOTHING = 1e9
FEWEST_TO_JUDGE = 10


def range_of_sums(design: Design, grams: np.ndarray, rows: int) -> np.ndarray:
    """The lowest and highest credible value of each raw column, the reward last."""
    source, low, _, centre = design.atoms[design.factors[:, 0]].T
    is_plain = (low == -np.inf) & (design.factors[:, 1] == 0)
    centre[-1] = design.offsets.mean()
    squares = grams.sum(axis=0).diagonal() / max(rows, 1) + np.append(
        np.zeros(design.width - 1), design.offsets.var()
    )
    ends = np.repeat([[-np.inf], [np.inf]], source[-1] + 1, axis=1)
    ends[:, source[is_plain].astype(np.intp)] = _ends(centre, np.sqrt(squares))[:, is_plain]
    return ends


def range_of_rows(columns: np.ndarray) -> np.ndarray:
    """The same from some raw `columns`, whose two furthest values are not trusted to set it."""
    if columns.shape[1] < FEWEST_TO_JUDGE:
        return np.repeat([[-np.inf], [np.inf]], len(columns), axis=1)
    centres = np.median(columns, axis=1)
    squares = np.sort((columns - centres[:, None]).clip(-1e100, 1e100) ** 2, axis=1)[:, :-2]
    return _ends(centres, np.sqrt(squares.mean(axis=1)))


def _ends(centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    reach = _FAR * (spreads + np.abs(centres) / 10)
    reach[reach == 0] = _FROM_NOTHING
    return np.array([centres - reach, centres + reach])

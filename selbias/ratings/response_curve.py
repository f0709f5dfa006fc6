"""The chance of leaving a rating, by grade: a polynomial in log-odds, whose higher terms are held near 0."""

import numpy as np

# Prior standard deviations of the level, the tilt and the U shape. Item means say little of finer detail.
_LOW_ORDERS, _CUBIC = [10.0, 2.0, 1.0], 0.2


def response_basis(grades: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonal polynomials of unit mean square, a column each, and their coefficients' prior precisions."""
    basis, triangle = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, grades), grades - 1))
    spreads = np.append(_LOW_ORDERS, _CUBIC / np.arange(1, grades))[:grades]
    return basis * np.sign(triangle.diagonal()) * np.sqrt(grades), spreads**-2

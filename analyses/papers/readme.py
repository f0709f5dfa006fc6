"""The README's picture."""

import selbias as sb
from analyses.output import DOCS, save_figure

save_figure("readme", sb.BernoulliDebiaser().fit(DOCS.parent / "data" / "ratings.csv").plot().figure)

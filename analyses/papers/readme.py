"""The README's picture."""

import selbias as sb
from analyses.output import DOCS, save_figure

save_figure("readme", sb.analyze(DOCS.parent / "data" / "stars.csv").plot().figure)

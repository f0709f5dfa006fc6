"""Bootstrap copies of a log."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from selbias.logs.reader import read_block
from selbias.logs.sources.source import Block, Source


@dataclass(frozen=True)
class Resampler:
    source: Source
    block: Block
    codes: dict[Hashable, np.ndarray]
    """The columns that name groups of dependent rows, outermost first."""
    order: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, source: Source, columns: list[Hashable], units: Sequence[str]) -> "Resampler":
        fields = {
            unit: source.field(unit, "unit to resample", "label")._replace(may_be_missing=True)
            for unit in units
        }
        block = source.whole(
            list(dict.fromkeys([*columns, *(own.column for own in fields.values())])), "The bootstrap"
        )
        codes = {fields[unit].column: own.codes for unit, own in read_block(block, fields).labels.items()}
        outer = next(iter(codes.values()), np.arange(len(block.frame)))
        labelled = np.flatnonzero(np.all([outer >= 0, *(inner >= 0 for inner in codes.values())], axis=0))
        return cls(
            source.holding(block),
            block,
            codes,
            labelled[np.argsort(outer[labelled], kind="stable")],
            np.bincount(outer[labelled]),
        )

    @property
    def unit(self) -> str:
        return str(next(iter(self.codes), "row"))

    def draw(self, random: np.random.Generator) -> Source:
        """A group drawn twice gets two labels, and so do the groups inside it."""
        # In order, the rows are quicker to fetch.
        drawn = np.sort(random.integers(len(self.sizes), size=len(self.sizes)))
        if not self.codes:
            return self.source.holding(replace(self.block, frame=self.block.frame.take(drawn)))
        sizes = self.sizes[drawn]
        copy = np.arange(len(drawn)).repeat(sizes)
        rows = self.order[np.arange(len(copy)) + (np.cumsum(self.sizes)[drawn] - np.cumsum(sizes))[copy]]
        frame = self.block.frame.take(rows)
        for column, codes in self.codes.items():
            frame[column] = copy * (codes.max() + 1) + codes[rows]
        return self.source.holding(replace(self.block, frame=frame))

"""The most uncertain rows of a stream."""

import numpy as np

from uq_cli.store.write.rows import Chunk


class Top:
    """The `size` rows that are highest in column `by`, for each group. Ties go to the earliest."""

    def __init__(self, by: str, size: int) -> None:
        self._by, self._size = by, size
        self._groups: dict[int, list[Chunk]] = {}
        self._waiting = 0

    def add(self, rows: Chunk) -> None:
        """`rows` are flat, and all of one group."""
        group = int(rows["group"].max(initial=0)) if "group" in rows else 0
        chunks = self._groups.setdefault(group, [])
        chunks.append(self._highest(rows))
        self._waiting += len(chunks[-1][self._by])
        if self._waiting > 2 * self._size:
            chunks[:], self._waiting = [self._highest(_joined(chunks))], 0

    def rows(self) -> Chunk:
        return _joined([self._highest(_joined(chunks)) for chunks in self._groups.values()])

    def _highest(self, rows: Chunk) -> Chunk:
        return highest(rows, self._by, self._size)


def highest(rows: Chunk, by: str, size: int) -> Chunk:
    order = np.argsort(-rows[by], kind="stable")[:size]
    return {name: values[order] for name, values in rows.items()}


def _joined(chunks: list[Chunk]) -> Chunk:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

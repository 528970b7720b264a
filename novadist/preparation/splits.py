"""Draw a speaker-independent held-out split. Labels play no part."""

import hashlib
from collections.abc import Sequence


def choose_heldout(
    speakers: Sequence[str | None], recordings: Sequence[str], checksums: Sequence[str], fraction: float, seed: int
) -> list[bool]:
    """For each clip, whether it is held out: about a `fraction` of them, and never all.

    Clips with the same speaker, recording or audio stay on one side, and so do chains of such clips.
    """
    groups = _linked_groups(speakers, recordings, checksums)

    def sort_key(rows: list[int]) -> bytes:
        # A hash, not a generator: the draw is the same in every version of NumPy and for every order of the rows.
        name = min(speakers[row] or checksums[row] for row in rows)
        return hashlib.sha256(f"{seed}:{name}".encode()).digest()

    groups.sort(key=sort_key)
    wanted, taken = fraction * len(speakers), 0
    chosen: list[list[int]] = []
    for rows in groups:
        if taken + len(rows) / 2 < wanted and len(chosen) < len(groups) - 1:
            chosen.append(rows)
            taken += len(rows)
    if fraction > 0 and not chosen and len(groups) > 1:
        chosen.append(min(groups, key=len))
    heldout = {row for rows in chosen for row in rows}
    return [row in heldout for row in range(len(speakers))]


def _linked_groups(*columns: Sequence[str | None]) -> list[list[int]]:
    """The connected components of the rows, where an equal value in any column links two rows."""
    # Union-find by hand, because importing SciPy's would slow the start of `prepare`.
    parent = list(range(len(columns[0])))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for column in columns:
        first_with: dict[str, int] = {}
        for row, value in enumerate(column):
            if value is not None:
                parent[root(row)] = root(first_with.setdefault(value, row))
    groups: dict[int, list[int]] = {}
    for row in range(len(parent)):
        groups.setdefault(root(row), []).append(row)
    return list(groups.values())

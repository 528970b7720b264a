"""Which recording a path in a labels file means. `prepare` may since have been run from another folder."""

from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

Parts = tuple[str, ...]


class Found(NamedTuple):
    recordings: list[int]
    """Several if the path is ambiguous."""
    parts: Parts = ()
    moved: bool = False
    """Whether the two paths name different folders, so that neither is the end of the other."""


def _plain(paths: pa.Array) -> pa.Array:
    """Without what another system or a conversion changes: case, the spelling of accents, and the extension."""
    return pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(paths, "NFD")), r"\.[a-z]\w{1,3}$", "")


def _file_names(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(paths, r"(?s)^.*/", "")


def _parts(path: str) -> Parts:
    """The file's name first."""
    return tuple(part for part in reversed(path.split("/")) if part not in ("", ".", ".."))


def _by_their_ends(paths: list[str], recordings: pa.Array) -> dict[str, Found]:
    wanted, known = _plain(pa.array(paths, pa.string())), _plain(recordings)
    wanted_parts = [_parts(path) for path in wanted.to_pylist()]
    ends = {parts[:count] for parts in wanted_parts for count in range(1, len(parts) + 1)}
    namesakes = pc.indices_nonzero(pc.is_in(_file_names(known), _file_names(wanted)))
    ending_in, exactly = defaultdict(list), defaultdict(list)
    for number, path in zip(namesakes.to_pylist(), known.take(namesakes).to_pylist(), strict=True):
        parts = _parts(path)
        for count in range(1, len(parts) + 1):
            if parts[:count] not in ends:
                break
            ending_in[parts[:count]].append(number)
        else:
            exactly[parts].append(number)

    found = {}
    for path, parts in zip(paths, wanted_parts, strict=True):
        if end := next((parts[:count] for count in range(len(parts), 0, -1) if parts[:count] in ending_in), None):
            numbers = exactly.get(end) or ending_in[end]
            if 1 < len(numbers) < 10:  # a.wav beside a.mp3
                name = path.rpartition("/")[2]
                numbers = [n for n in numbers if recordings[n].as_py().rpartition("/")[2] == name] or numbers
            found[path] = Found(numbers, parts, moved=end != parts and end not in exactly)
    return found


def find_recordings(paths: set[str], recordings: pa.Array) -> dict[str, Found]:
    """For each of one file's `paths`, the recordings that have it, or else those that share the most of its end."""
    same = pc.indices_nonzero(pc.is_in(recordings, pa.array(list(paths), pa.string())))
    found: dict[str, Found] = {}
    for number, path in zip(same.to_pylist(), recordings.take(same).to_pylist(), strict=True):
        found.setdefault(path, Found([])).recordings.append(number)
    near = _by_their_ends(rest, recordings) if (rest := sorted(paths - found.keys())) else {}
    # A folder may have been moved or renamed. But if some files are where they were, monday/1 is not tuesday/1.
    if found or not all(each.moved for each in near.values()):
        near = {path: each for path, each in near.items() if not each.moved}
    # Nor can both of those be the recording 1.
    longest = {each.recordings[0]: each.parts for each in sorted(near.values(), key=lambda each: len(each.parts))}
    shared = {e.recordings[0] for e in near.values() if longest[e.recordings[0]][: len(e.parts)] != e.parts}
    return found | {
        path: each for path, each in near.items() if len(each.recordings) > 1 or each.recordings[0] not in shared
    }

"""Files that cannot be decoded: refused together, or left out."""

import heapq

import pandas as pd

from raytrain.data.notes import Notes, count
from raytrain.data.options import DataOptions
from raytrain.data.pixels.decoder import size_fault
from raytrain.data.sources.entries import Listing
from raytrain.errors import InputError
from raytrain.files import is_local

_MOST_FILES_NAMED = 100
_MOST_HEADERS_READ = 1000


def exclude_unreadable(table: pd.DataFrame, options: DataOptions, notes: Notes) -> tuple[dict[str, str], list[str]]:
    """Mark them in `table`. Returns each one's fault, and the refusal if they may not be skipped."""
    failed = table[(table["error"] != "") & (table["split"] != "excluded")]
    unreadable = dict(zip(failed["path"], failed["error"], strict=True))
    if not unreadable:
        return {}, []
    table.loc[failed.index, "split"] = "excluded"
    table.loc[failed.index, "reason"] = "unreadable: " + failed["error"]
    if options.skip_unreadable:
        notes.warn(f"Skipped {count(len(unreadable), 'missing or unreadable file')}.", unreadable)
        return unreadable, []
    return unreadable, [_refusal(list(zip(failed["path"], failed["row"], failed["error"], strict=True)))]


def refuse_oversized(listing: Listing) -> None:
    """From the headers of the largest local files, so that the refusal does not wait for all others to be decoded."""
    if not is_local(listing.root):
        return
    used = (entry for entry in listing.entries if entry.split != "excluded")
    largest = sorted(heapq.nlargest(_MOST_HEADERS_READ, used, key=lambda entry: entry.stamp.size))
    if faults := [(e.path, e.row, fault) for e in largest if (fault := size_fault((listing.root / e.path).path))]:
        raise InputError(_refusal(faults))


def _refusal(faults: list[tuple[str, int, str]]) -> str:
    lines = [f"  {path}{f' (row {row})' if row else ''}: {fault}" for path, row, fault in faults]
    if len(lines) > _MOST_FILES_NAMED:
        lines[_MOST_FILES_NAMED:] = [f"  and {len(lines) - _MOST_FILES_NAMED:,} more: see `raytrain inspect --json`"]
    heading = f"Cannot read {count(len(faults), 'file')}. Mend or remove them, or set data.skip_unreadable to true."
    return "\n".join([heading, *lines])

"""The files in a folder."""

import os
from pathlib import Path

_HIDDEN = (".", "__MACOSX")


def visible_files(folder: Path) -> list[Path]:
    """At any depth, and through links, each folder once."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        is_new = (real := Path(parent).resolve()) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith(_HIDDEN))
        found += [Path(parent, name) for name in files if is_new and not name.startswith(_HIDDEN)]
    return sorted(found)

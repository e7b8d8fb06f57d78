"""Where results go without `--out`."""

import re
from collections.abc import Sequence

from upath import UPath

from raytrain.files import locate


def named_folder(before: Sequence[str], data: UPath, after: Sequence[str] = ()) -> UPath:
    """Under `runs/`, and named around the data, so that the same command finds it again."""
    source = [data.parent.name, data.stem] if data.is_file() else [data.name]
    return locate("runs") / re.sub(r"[^\w.-]+", "_", "-".join(name.strip() for name in (*before, *source, *after)))

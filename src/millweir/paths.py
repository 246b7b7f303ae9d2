"""Tells a local path from a URL, which would otherwise become a folder named like `s3:`."""

import os
import re
from pathlib import Path

from millweir.failure import MillweirError

# One slash is enough: `Path` turns s3://lake into s3:/lake, and dbfs:/lake is spelled so.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:/|.*://")


def local_path(place: str | os.PathLike[str], what: str) -> Path:
    """`what` names the flag, option or key. The message leaves out the URL and any secret in it."""
    text = os.fspath(place)
    if _URL.match(text.strip()):
        raise MillweirError(
            f"{what} takes a path on this machine, not a URL ({text.partition(':')[0]}:...); "
            "name a local or mounted one"
        )
    return Path(text).expanduser()

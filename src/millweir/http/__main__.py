"""The HTTP process, which a node starts at the first connection to its HTTP port."""

import os

from millweir.server.runtime.companion import Parent

_NICENESS = 5


def main() -> None:
    parent = Parent()  # First, so that the process ends with the node even while it imports.
    from millweir.http.server import serve

    os.nice(_NICENESS)
    serve(parent)


if __name__ == "__main__":
    main()

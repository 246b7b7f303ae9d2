"""What a node runs at the first connection to its HTTP port."""

import os

from millweir.server.runtime.companion import Parent

_NICENESS = 5


def main() -> None:
    parent = Parent()  # first, so that even the imports end with the node
    from millweir.http.server import serve

    os.nice(_NICENESS)
    serve(parent)


if __name__ == "__main__":
    main()

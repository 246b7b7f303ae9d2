"""The registry process, which a node starts at the first request for a schema."""

from millweir.server.runtime.companion import Parent


def main() -> None:
    parent = Parent()  # First, so that the process ends with the node even while it imports.
    from millweir.http.registry.process import serve

    serve(parent)


if __name__ == "__main__":
    main()

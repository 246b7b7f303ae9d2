"""An event streaming platform on Kafka's wire protocol.

Importing this package imports nothing else: a broker's start-up time depends on that.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from millweir.pipelines.arrow_reader import read
    from millweir.testing import Broker

__all__ = ["Broker", "read"]
__version__ = "0.1.0"

if not TYPE_CHECKING:  # a type checker would take every misspelt name for a lazy one

    def __getattr__(name):
        if name == "Broker":
            from millweir.testing import Broker

            return Broker
        if name == "read":
            from millweir.pipelines.arrow_reader import read

            return read
        if name == "pipelines":
            from importlib import import_module

            return import_module("millweir.pipelines")
        raise AttributeError(f"module 'millweir' has no attribute {name!r}")

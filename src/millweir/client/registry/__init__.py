"""A schema registry's client: for the cluster's own registry, or for someone else's by its URL."""

from millweir.client.registry.client import RegistryClient, registry_of
from millweir.client.registry.foreign import is_registry_setting
from millweir.client.registry.transport import NoRegistry, RegistryRefused, RegistryUnavailable

__all__ = [
    "NoRegistry",
    "RegistryClient",
    "RegistryRefused",
    "RegistryUnavailable",
    "is_registry_setting",
    "registry_of",
]

"""How a companion reaches its node's cluster."""

from __future__ import annotations

from millweir.client.cluster import Cluster
from millweir.security.client_settings import Security
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.security import node_client_settings, uses_tls
from millweir.server.runtime.companion import Briefing
from millweir.server.runtime.process import format_address

_TIMEOUT_S = 8.0
_REQUEST_TIMEOUT_S = 4.0


class Home:
    def __init__(self, briefing: Briefing) -> None:
        self.node_id = briefing.node_id
        self.settings = Settings(briefing.settings)
        self.security = Security.of(node_client_settings(self.settings))
        """The node's own, which may do everything."""
        self._advertised = briefing.advertised
        # A certificate names the advertised host, so TLS must go by that.
        self._address = briefing.advertised if uses_tls(self.settings) else briefing.local

    def connect(self, security: Security) -> Cluster:
        return Cluster(
            format_address(*self._address),
            client_id="millweir-console",
            timeout_s=_TIMEOUT_S,
            request_timeout_s=_REQUEST_TIMEOUT_S,
            security=security,
            detours={self._advertised: self._address},
        )

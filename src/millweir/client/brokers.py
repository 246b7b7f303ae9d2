"""How to reach a cluster, in a form that can be pickled and sent to another process."""

from __future__ import annotations

from dataclasses import dataclass

from millweir.client.cluster import Cluster
from millweir.security.client_settings import PLAINTEXT, Security


@dataclass(frozen=True)
class Brokers:
    bootstrap: str
    client_id: str = "millweir-spark"
    timeout_s: float = 120
    security: Security = PLAINTEXT
    bootstrap_timeout_s: float | None = None

    def connect(self) -> Cluster:
        return Cluster(
            self.bootstrap,
            client_id=self.client_id,
            timeout_s=self.timeout_s,
            bootstrap_timeout_s=self.bootstrap_timeout_s,
            security=self.security,
        )

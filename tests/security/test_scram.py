"""SCRAM's messages, against the example in its RFC."""

from base64 import b64decode

import pytest

from millweir.security import scram
from millweir.security.mechanisms import Mechanism, salted
from millweir.server.metadata.credentials import credential_of
from millweir.server.node.sign_in.sasl_server import ScramServer


def test_scram_makes_the_messages_of_rfc_7677(monkeypatch):
    nonces = iter(["rOprNGfwEbeRWgbNEkqO", "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"])
    monkeypatch.setattr(scram.secrets, "token_urlsafe", lambda _: next(nonces))
    salt, kind = b64decode("W22ZaJ0SNY7soEsUEjb6gQ=="), Mechanism.SCRAM_SHA_256
    credential = credential_of(kind, salted(kind, "pencil", salt, 4096), salt, 4096)

    client = scram.sign_in("SCRAM-SHA-256", "user", "pencil")
    server = ScramServer(kind, next(client))
    proof = client.send(server.challenge(credential))

    assert proof.endswith(b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
    assert server.verify(proof, [credential]) == b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
    with pytest.raises(scram.NotAuthentic, match="does not know the password"):
        client.send(b"v=" + b"A" * 43 + b"=")

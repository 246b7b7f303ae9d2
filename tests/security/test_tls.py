"""Loading certificates and keys."""

import ssl

import pytest

from millweir.failure import MillweirError
from millweir.security.client_settings import Tls
from millweir.security.tls import identify
from tests.support.security import Authority


def test_a_certificate_that_cannot_be_used_is_named(tmp_path):
    authority = Authority(tmp_path)
    authority.issue("first")
    authority.issue("second")
    (tmp_path / "store.jks").write_bytes(b"\xfe\xed\xfe\xed")
    for chain, key, cause in (
        (tmp_path / "absent.pem", "", "absent.pem: no such file"),
        (tmp_path / "store.jks", "", "both in PEM"),
        (authority.file("first", "pem"), "", "a certificate and its key"),
        (authority.file("first", "pem"), authority.file("second", "key"), "not the certificate's"),
    ):
        with pytest.raises(MillweirError, match=cause):
            identify(
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Tls(certificate=str(chain), key=str(key))
            )

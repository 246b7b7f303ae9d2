"""A client's TLS and SASL settings, in Java's spelling and in librdkafka's."""

import pytest

from millweir.failure import MillweirError
from millweir.security.client_settings import Security


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sasl.username": "a"}, "does nothing without security.protocol"),
        ({"security.protocol": "TLS"}, "is one of"),
        ({"security.protocol": "SASL_SSL", "sasl.mechanism": "GSSAPI"}, "needs sasl.mechanism"),
        ({"security.protocol": "sasl_ssl", "sasl.mechanisms": "PLAIN"}, "needs sasl.username"),
        (
            {"security.protocol": "SASL_SSL", "sasl.jaas.config": 'X password="a-secret";'},
            "must end in",
        ),
        ({"security.protocol": "SSL", "ssl.truststore.type": "JKS"}, "convert it to PEM"),
        ({"security.protocol": "SSL", "ssl.key.pem": "a-secret"}, "is not PEM text"),
    ],
)
def test_a_clients_mistakes(settings, cause):
    with pytest.raises(MillweirError, match=cause) as error:
        Security.of(settings)
    assert "a-secret" not in str(error.value)


def test_a_jaas_line_is_read_as_java_reads_it_and_never_shown():
    line = r'a.PlainLoginModule required username=app password="x \"y\" username=\\z;";'
    login = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.jaas.config": line}
    security = Security.of(login)
    assert (security.sasl.user, security.sasl.password) == ("app", r'x "y" username=\z;')
    assert "z;" not in repr(security.acting_as("a", "b", "z;"))

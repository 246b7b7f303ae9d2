"""Finds the user's credentials in a session, and uses them where Spark plans a read or a write.

From there a pickled `Bucket` takes them to the executors. A Spark Connect client gives its
session's settings, but not its environment: the server is the driver, and has its own.
"""

import json
import os
import re
from typing import Any

from millweir.pipelines.options import CREDENTIALS, Options
from millweir.tables.address import TableAddress

_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "PYICEBERG_")
_S3A_OPTIONS = {
    "access.key": "aws_access_key_id",
    "secret.key": "aws_secret_access_key",
    "session.token": "aws_session_token",
    "endpoint": "aws_endpoint",
    "endpoint.region": "aws_region",
}
_S3A_NAMES = "|".join(map(re.escape, [*_S3A_OPTIONS, "connection.ssl.enabled"]))
_S3A = rf"^(?:spark\.hadoop\.)?fs\.s3a\.((?:bucket\..+\.)?(?:{_S3A_NAMES}))$"
_COPIED_BY_SPARK = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_ENDPOINT_URL",
)


def credentials_of(spark: Any) -> str:
    """In the user's process, as the value of the option `CREDENTIALS`."""
    variables = _variables() if has_jvm(spark) else None
    return json.dumps({"variables": variables, "s3a": s3a_settings(spark)}, sort_keys=True)


def has_jvm(spark: Any) -> bool:
    """False through Spark Connect."""
    return "_jsparkSession" in vars(spark)


def s3a_settings(spark: Any) -> dict[str, str]:
    """By what follows `fs.s3a.`, from Hadoop's configuration and then the session's."""
    found = {}
    if has_jvm(spark):
        # Spark put these there as it started, and the environment may have newer ones by now.
        copied = {spark._jvm.System.getenv(name) for name in _COPIED_BY_SPARK}
        hadoop = spark._jsc.hadoopConfiguration().getValByRegex(_S3A)
        found = {name: value for name, value in hadoop.items() if value not in copied}
    settings = (found | spark.conf.getAll).items()
    return {ours[1]: value for name, value in settings if (ours := re.match(_S3A, name)) and value}


def storage_options(s3a: dict[str, str], url: str) -> dict[str, str]:
    """The settings for this URL's bucket, by obstore's names. An empty URL means any S3 bucket."""
    if (s3 := re.match(r"(?i)s3a?://([^/]*)|$", url)) is None:
        return {}
    own = f"bucket.{s3[1]}."
    s3a = s3a | {
        name.removeprefix(own): value for name, value in s3a.items() if name.startswith(own)
    }
    options = {ours: s3a[name] for name, ours in _S3A_OPTIONS.items() if name in s3a}
    if "://" not in (endpoint := options.get("aws_endpoint", "://")):
        is_plain = s3a.get("connection.ssl.enabled", "").lower() == "false"
        options["aws_endpoint"] = f"{'http' if is_plain else 'https'}://{endpoint}"
    return options


def storage_in(options: Options, url: str) -> dict[str, str]:
    """The `storage_options` in one of Spark's planning processes. Also sets the user's variables.

    Variables are passed, and not the keys that they lead to, so that a profile's keys are renewed.
    """
    shared = json.loads(options.text(CREDENTIALS) or "{}")
    if (variables := shared.get("variables")) is not None:
        for name in _variables().keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
    return storage_options(shared.get("s3a", {}), url)


def table_address(options: Options, text: str) -> TableAddress:
    catalog, warehouse = options.text("catalog"), options.text("warehouse")
    kind, _, place = text.partition(":")
    if kind == "iceberg":  # a REST catalog's warehouse may be a name
        place = warehouse if warehouse and "://" in warehouse else ""
    return TableAddress(text, options.text("table"), catalog, warehouse, storage_in(options, place))


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}

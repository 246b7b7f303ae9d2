"""A cloud's keys, region and endpoint, from where that cloud's own tools look for them.

They are named as Rust's `object_store` names them, which obstore and delta-rs both take. Where none
is found, each machine asks for the role that its cloud gives it.
"""

import json
import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from millweir.buckets.address import Address
from millweir.buckets.bucket import BucketError

if TYPE_CHECKING:
    from botocore.session import Session

# For each option, the variables that give it: the first that is set.
_VARIABLES = {
    "s3": {
        "aws_access_key_id": "AWS_ACCESS_KEY_ID",
        "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
        "aws_session_token": "AWS_SESSION_TOKEN",
        "aws_region": "AWS_REGION AWS_DEFAULT_REGION",
        "aws_endpoint": "AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL AWS_ENDPOINT",
    },
    "gs": {
        "google_service_account_key": "GOOGLE_SERVICE_ACCOUNT_KEY",
        "google_application_credentials": "GOOGLE_APPLICATION_CREDENTIALS",
    },
    "az": {
        "azure_storage_account_name": "AZURE_STORAGE_ACCOUNT_NAME AZURE_STORAGE_ACCOUNT",
        "azure_storage_account_key": "AZURE_STORAGE_ACCOUNT_KEY AZURE_STORAGE_KEY",
        "azure_storage_sas_key": "AZURE_STORAGE_SAS_KEY AZURE_STORAGE_SAS_TOKEN",
        "azure_storage_client_id": "AZURE_CLIENT_ID",
        "azure_storage_client_secret": "AZURE_CLIENT_SECRET",
        "azure_storage_tenant_id": "AZURE_TENANT_ID",
        "azure_storage_endpoint": "AZURE_STORAGE_ENDPOINT",
    },
}
_IN_A_CONNECTION_STRING = {
    "AccountName": "azure_storage_account_name",
    "AccountKey": "azure_storage_account_key",
    "SharedAccessSignature": "azure_storage_sas_key",
    "BlobEndpoint": "azure_storage_endpoint",
}
_SECRET = re.compile("key|secret|token")
_SIGNATURE = re.compile(r"(?i)(sig|signature|credential|token)=[^&\s\"<]+")


class Credentials:
    """What is `given` comes first. Pickled, it carries all that this process would use now."""

    def __init__(self, address: Address, given: Mapping[str, str]) -> None:
        self._address = address
        self._given = dict(given)
        self._secrets: set[str] = set()

    def __reduce__(self) -> tuple[object, ...]:
        return Credentials, (self._address, self.options())

    def options(self) -> dict[str, str]:
        """Ask before each use, since a profile's keys are renewed before they expire."""
        cloud = self._address.cloud
        found = {
            option: value
            for option, names in _VARIABLES[cloud].items()
            if (value := next(filter(None, map(os.environ.get, names.split())), None))
        }
        if any(map(_SECRET.search, self._given)):  # one identity's key with another's token fails
            found = {name: value for name, value in found.items() if not _SECRET.search(name)}
        elif cloud == "s3":
            found = _of_aws_profile(with_keys="aws_access_key_id" not in found) | found
        elif cloud == "az":
            found = _of_connection_string() | found
        elif "google_service_account_key" not in found:
            found = _with_googles_key(found)
        options = found | self._given
        if "aws_endpoint" in options:  # or the variable of this name would come first
            options["aws_endpoint_url_s3"] = options["aws_endpoint"]
        if self._address.account:
            options["azure_storage_account_name"] = self._address.account
        self._secrets |= {value for name, value in options.items() if _SECRET.search(name)}
        return options

    def scrubbed(self, message: str) -> str:
        """A store's refusal may repeat the request, with its key or its token."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            message = message.replace(secret, "***")
        return _SIGNATURE.sub(r"\1=***", message)


def _of_aws_profile(*, with_keys: bool) -> dict[str, str]:
    files = (
        os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
    )
    profile = os.environ.get("AWS_PROFILE")
    if not profile and not any(Path(file).expanduser().exists() for file in files):
        return {}  # and botocore, which is slow to import, is spared
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        session = _aws_session(profile, *files)
        config = session.get_scoped_config()
        found = {"aws_region": config.get("region"), "aws_endpoint": config.get("endpoint_url")}
        if with_keys and (renewed := session.get_credentials()):
            keys = renewed.get_frozen_credentials()
            found["aws_access_key_id"] = keys.access_key
            found["aws_secret_access_key"] = keys.secret_key
            found["aws_session_token"] = keys.token
    except (BotoCoreError, ClientError) as error:
        raise BucketError(f"cannot use the AWS profile {profile or 'default'}: {error}") from None
    return {name: value for name, value in found.items() if value}


@cache
def _aws_session(profile: str | None, *files: str) -> "Session":
    from botocore.session import Session

    session = Session(profile=profile)
    # A machine's own role stays on that machine, where obstore asks for it.
    for role in ("container-role", "iam-role"):
        session.get_component("credential_provider").remove(role)
    return session


def _of_connection_string() -> dict[str, str]:
    text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
    parts = {name: value for name, _, value in (each.partition("=") for each in text.split(";"))}
    return {ours: parts[name] for name, ours in _IN_A_CONNECTION_STRING.items() if parts.get(name)}


def _with_googles_key(found: dict[str, str]) -> dict[str, str]:
    """A service account's key goes to other machines as text, since they lack its file."""
    if (file := found.get("google_application_credentials")) is None:
        return found
    try:
        key = Path(file).read_text()
        is_key = json.loads(key)["type"] == "service_account"
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not Google's JSON"
        raise BucketError(f"cannot use GOOGLE_APPLICATION_CREDENTIALS, {file}: {cause}") from None
    return {"google_service_account_key": key} if is_key else found

"""Where keys come from, where they go, and where they must not show."""

import json
import pickle
import sys
from datetime import UTC, datetime, timedelta

import pytest

from millweir.buckets.bucket import BucketError
from millweir.buckets.opening import open_bucket
from millweir.failure import MillweirError
from tests.support.programs import run
from tools.peer.seaweed import ACCESS_KEY, SECRET_KEY


@pytest.fixture
def profile(monkeypatch, tmp_path):
    """Takes the keys out of the environment, and puts these lines in a profile."""

    def write(lines):
        (tmp_path / "config").write_text(f"[profile lake]\n{lines}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
        monkeypatch.setenv("AWS_PROFILE", "lake")
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    return write


def options_of(url, **given):
    return open_bucket(url, "the test", given).credentials.options()


def test_a_profiles_keys_reach_a_process_that_has_other_ones(s3, profile):
    profile(f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}")
    assert options_of(s3.url)["aws_secret_access_key"] == SECRET_KEY
    sent = pickle.dumps(open_bucket(s3.url, "the test")).hex()
    program = f"import pickle; pickle.loads(bytes.fromhex({sent!r})).put('k', b'v')"
    others = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], "x")
    run([sys.executable, "-c", program], env=others | {"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:1"})
    assert s3.keys() == ["k"]


def test_a_profiles_keys_are_renewed_when_they_expire(profile, tmp_path):
    def issue(key, expires):
        keys = {"AccessKeyId": key, "SecretAccessKey": "s", "SessionToken": "t"}
        (tmp_path / "keys").write_text(json.dumps(keys | {"Version": 1, "Expiration": expires}))

    profile(f"credential_process = cat {tmp_path / 'keys'}")
    credentials = open_bucket("s3://lake", "the test").credentials
    issue("first", (datetime.now(UTC) + timedelta(minutes=1)).isoformat())
    assert credentials.options()["aws_access_key_id"] == "first"
    issue("second", (datetime.now(UTC) + timedelta(hours=1)).isoformat())
    assert credentials.options()["aws_access_key_id"] == "second"


def test_a_profile_that_is_missing_is_named(profile, monkeypatch):
    profile("")
    monkeypatch.setenv("AWS_PROFILE", "pond")
    with pytest.raises(BucketError, match="cannot use the AWS profile pond"):
        options_of("s3://lake")


def test_a_wrong_key_is_refused_and_not_repeated(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    bucket = open_bucket(s3.url, "the test")
    with pytest.raises(BucketError, match=r"credentials \(SignatureDoesNotMatch\)") as refusal:
        bucket.put("k", b"")
    assert "a-wrong-secret" not in f"{refusal.value} {bucket!r} {vars(bucket)}"
    scrubbed = bucket.credentials.scrubbed("a-wrong-secret, ?X-Amz-Signature=12ab&x=1")
    assert scrubbed == "***, ?X-Amz-Signature=***&x=1"


def test_googles_key_travels_as_text(monkeypatch, tmp_path):
    key = json.dumps({"type": "service_account", "private_key": "dummy"})
    (file := tmp_path / "key.json").write_text(key)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    assert options_of("gs://lake") == {"google_service_account_key": key}
    file.write_text("[]")
    with pytest.raises(BucketError, match="not Google's JSON"):
        options_of("gs://lake")


def test_azure_takes_a_connection_string_and_hadoops_url(monkeypatch):
    text = "DefaultEndpointsProtocol=https;AccountName=shop;AccountKey=ZHVtbXk="
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    assert options_of("az://lake/a") == {
        "azure_storage_account_name": "shop",
        "azure_storage_account_key": "ZHVtbXk=",
    }
    named = options_of("abfss://lake@other.dfs.core.windows.net/a")
    assert named["azure_storage_account_name"] == "other"


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@lake/a",
        "az://lake/a?sig=hunter2",
        "hdfs://hunter2/a",
        "s3:/hunter2",
        "s3://lake/hunter2/../a",
        "s3:///hunter2",
        "file://hunter2/a",
    ],
)
def test_a_url_that_is_not_plain_is_refused_and_not_repeated(url):
    with pytest.raises(MillweirError, match="--from") as refusal:
        open_bucket(url, "--from")
    assert "hunter2" not in str(refusal.value)


def test_one_place_has_one_url():
    spellings = ["s3://lake/a/b", "S3A://lake/a/b/", " s3://lake/a/b\n"]
    assert {open_bucket(each, "the test").url for each in spellings} == {"s3://lake/a/b"}

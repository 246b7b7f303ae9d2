"""The port refuses requests that another site's page could have made."""

import pytest

CREATE = {"name": "made-by-another-site"}


@pytest.mark.parametrize("path", ["", "metrics", "healthz", "static/main.js"])
@pytest.mark.parametrize(
    "host", ["other.test", "other.test:8092", "127.0.0.1.other.test", "localhost.other.test", ""]
)
def test_a_host_name_that_is_not_ours_is_refused(http, host, path):
    response = http.get(path, headers={"Host": host})
    assert (response.status_code, "http.allowed.hosts" in response.text) == (421, True)


@pytest.mark.parametrize("host", ["localhost:1", "[::1]:8092", "10.1.2.3", "KAFKA.example.test."])
def test_addresses_and_allowed_names_are_served(http, host):
    assert http.get("healthz", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"X-Millweir": "1", "Origin": "https://other.test"},
        {"X-Millweir": "1", "Origin": "http://127.0.0.1:1"},
        {"X-Millweir": "1", "Origin": "null"},
        {"X-Millweir": "1", "Sec-Fetch-Site": "same-site"},
    ],
)
def test_a_request_from_another_site_changes_nothing(http, headers):
    assert http.post("api/create-topic", json=CREATE, headers=headers).status_code == 403
    assert http.ask("topic", **CREATE).status_code == 404


def test_another_site_may_link_to_the_page_but_not_frame_it_or_ask_leave(http):
    page = http.get("", headers={"Sec-Fetch-Site": "cross-site"})
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    preflight = http.options("api/produce", headers={"Origin": "https://other.test"})
    assert "access-control-allow-origin" not in preflight.headers
    assert http.get("metrics", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


def test_only_the_pages_own_files_are_served(http):
    assert http.get("static/%2e%2e/routes.py").status_code == 404
    assert http.get("api/topics").status_code == 405

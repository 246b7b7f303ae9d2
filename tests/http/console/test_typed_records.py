"""The record browser on topics that have registered schemas."""

import pytest
from playwright.sync_api import expect

from tests.support.typed import ITEMS, LANGUAGES, RICH, RICH_SCHEMA, TypedTopics, item_schema

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def typed(site, unique_name):
    return TypedTopics(site.bootstrap_servers, unique_name, site.schema_registry_url)


def test_keys_and_values_are_shown_decoded_and_are_searched_as_that(site, page, typed):
    topic = typed.create()
    key = '"string"', lambda order: f"key of {order['state']}"
    typed.send_typed(
        topic, RICH_SCHEMA, [RICH | {"note": MARKUP}, RICH | {"state": "NEW"}], key=key
    )
    typed.send(topic, [b"\0\x7f\0\0\0?"], key=(7).to_bytes(8))
    id = typed.registry.get_latest_version(f"{topic}-value").schema_id
    page.goto(f"{site.console_url}#/topics/{topic}")
    records = page.locator("tr.record")
    expect(records).to_have_count(3)
    expect(records.first).to_contain_text("binary 00 7f 00 00 00 3f")
    search = page.get_by_label("Search keys, values and headers")
    search.fill('"state":"paid"')  # in the bytes it is only the number of a symbol
    search.press("Enter")
    expect(records).to_have_count(1)
    expect(records).to_contain_text('"key of PAID"')
    records.click()
    opened = page.locator("tr.opened")
    expect(opened).to_contain_text(f"Value schema {id}")
    expect(opened).to_contain_text(f'"total": {RICH["total"]},')
    expect(opened).to_contain_text(MARKUP)


@pytest.mark.parametrize("language", LANGUAGES)
def test_search_finds_decoded_values_whose_subject_is_not_the_topics(http, typed, language):
    topic, elsewhere, headers = typed.create(), f"{typed.prefix}-elsewhere", []
    for each in ITEMS:  # A batch each, since a search passes over whole batches.
        typed.send(topic, [typed.serialize(elsewhere, item_schema(language), each)])
    bare = typed.serialize(elsewhere, item_schema(language), ITEMS[0], headers=headers)
    typed.send(topic, [bare], headers=headers)
    found = http.view("records", topic=topic, search=str(ITEMS[0]["id"]), start="oldest")["records"]
    assert [each["offset"] for each in found] == [0, 2]

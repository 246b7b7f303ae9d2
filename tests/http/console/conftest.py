from contextlib import ExitStack, closing

import pytest

from tests.support.programs import require
from tests.support.wire import WireTopic

PATIENCE_MS = 60_000


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def make_topic(site, keep, unique_name):
    def make(partitions=1, config=None, name=unique_name):
        return keep(WireTopic(site.bootstrap_servers, name, partitions, config))

    return make


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    program = require("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def window(chromium):
    """One for all tests of a file, since each new one starts processes."""
    page = chromium.new_page(timezone_id="UTC", viewport={"width": 1360, "height": 900})
    page.set_default_timeout(PATIENCE_MS)
    return page


@pytest.fixture
def page(window):
    """It fails the test on a script's error, a breach of the page's policy, or a pop-up."""
    trouble = []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "dialog": lambda dialog: trouble.append(dialog),
        "console": lambda said: "Content Security" in said.text and trouble.append(said.text),
    }
    for event, listener in listeners.items():
        window.on(event, listener)
    yield window
    window.goto("about:blank")
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert trouble == []

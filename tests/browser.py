"""A pytest plug-in that opens pages in the Chromium found on PATH."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import pytest

from tests.requirements import require_module, require_program

BROWSER_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
LOCAL_HOSTS = ("127.0.0.1", "localhost")
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--no-pings",
    # Playwright routing covers only a page's requests; this also blocks the browser's own.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@dataclass
class MonitoredPage:
    """A Playwright page, with its errors and blocked requests."""

    page: Any
    errors: list[str] = field(default_factory=list)  # console errors and uncaught exceptions
    blocked_urls: list[str] = field(default_factory=list)  # requests to non-local hosts


def is_external_url(url):
    parts = urlsplit(url)
    is_remote = parts.scheme in ("http", "https", "ws", "wss")
    return is_remote and parts.hostname not in LOCAL_HOSTS


@pytest.fixture
def browser_page():
    """Yield a `MonitoredPage`. Function-scoped, because Playwright runs an event loop."""
    api = require_module("playwright.sync_api")
    program = require_program(*BROWSER_PROGRAMS)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE_FLAGS)
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        monitored = MonitoredPage(context.new_page())

        def abort_request(route):
            monitored.blocked_urls.append(route.request.url)
            route.abort()

        def record_console_error(message):
            if message.type == "error":
                monitored.errors.append(f"{message.text} ({message.location.get('url', '')})")

        context.route(is_external_url, abort_request)
        monitored.page.on("console", record_console_error)
        monitored.page.on("pageerror", lambda error: monitored.errors.append(str(error)))
        yield monitored
        browser.close()

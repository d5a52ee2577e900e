"""Drives headless Chromium or, with CANON_TEST_BROWSER=firefox, Firefox. Background networking is disabled."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from tests.support.batch import TIMEOUT_SECONDS

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
FIREFOX_PREFERENCES = {"network.dns.disabled": True}
MIN_DISPLAY_MILLISECONDS = 300  # as in the page's images.js


@contextlib.contextmanager
def launch_browser() -> Iterator[Browser]:
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        if os.environ.get("CANON_TEST_BROWSER") == "firefox":  # this channel drives a stock build over WebDriver BiDi
            browser = playwright.firefox.launch(
                channel="moz-firefox", executable_path=FIREFOX_PATH, firefox_user_prefs=FIREFOX_PREFERENCES
            )
        else:
            browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_FLAGS)
        with browser:
            yield browser


@contextlib.contextmanager
def open_page(browser: Browser | None = None, **settings) -> Iterator[Page]:
    """Yield a blank page, and assert on exit that none of its scripts raised an error."""
    with contextlib.ExitStack() as stack:
        browser = browser or stack.enter_context(launch_browser())
        page = stack.enter_context(browser.new_page(**{"viewport": {"width": 1440, "height": 860}, **settings}))
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        errors: list[Exception] = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def wait_for_images(page: Page, selector: str = "body") -> None:
    expect(page.locator("#after")).to_be_visible()
    expect(page.locator(f"{selector} img.loading")).to_have_count(0)


def wait_until_seen(page: Page) -> None:
    """Wait until the selected card's poses have been displayed for long enough to be accepted."""
    wait_for_images(page, ":is(#orbit, #candidates)")
    page.wait_for_timeout(MIN_DISPLAY_MILLISECONDS + 20)


def press_and_wait(page: Page, key: str | Locator) -> None:
    """Press a key or click a button, and wait until the save has succeeded or failed."""
    with page.expect_response(lambda response: response.request.method == "POST"):
        page.keyboard.press(key) if isinstance(key, str) else key.click()
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")

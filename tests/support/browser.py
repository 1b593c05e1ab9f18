"""Headless Chromium, for the tests of the page and of what notebooks show."""

import contextlib
import itertools
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class Tab:
    """One tab for all of a module's tests, since a new one costs more than most tests do."""

    def __init__(self, page, folder):
        self.page = page
        self.folder = folder
        self.errors = []
        self._numbers = itertools.count()
        page.on("pageerror", lambda error: self.errors.append(error.stack))

    def save(self, html):
        path = self.folder / f"page{next(self._numbers)}.html"
        path.write_text(html, encoding="utf-8")
        return path.as_uri()

    def open(self, address, width=1400):
        self.page.goto("about:blank")  # or an address that differs only after the `#` would not load afresh
        self.page.set_viewport_size({"width": width, "height": 860})
        self.page.goto(address)
        return self.page


@contextlib.contextmanager
def browsing(folder):
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        yield Tab(browser.new_page(), folder)
        browser.close()


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def in_sight(locator):
    """Whether it is what shows at its own place on the screen."""
    return locator.evaluate("""element => {
        const box = element.getClientRects()[0];
        return Boolean(box) && element.contains(document.elementFromPoint(box.left + 2, box.top + 6));
    }""")

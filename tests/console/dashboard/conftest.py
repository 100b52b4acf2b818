import pytest
from playwright.sync_api import expect

from tests.console.dashboard.serving import chromium

expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    page = browser.new_page()
    page.complaints, page.fetched = [], set()
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(error))
    page.on("request", lambda request: page.fetched.add(request.url))
    yield page
    page.close()

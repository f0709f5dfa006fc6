"""`make browser-test`. Needs Chromium on the PATH."""

import shutil

import pytest
from conftest import market

import selbias as sb


@pytest.mark.browser
@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_fits_the_screen_and_loads_nothing(width, tmp_path):
    from playwright.sync_api import sync_playwright

    log = market().log.assign(item=lambda log: "<b>" + log["item"].astype(str))
    path = tmp_path / "report.html"
    path.write_text(sb.report.result_page(sb.BernoulliDebiaser().fit(log)), encoding="utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "document.images.length > 1 && [...document.images].every(image => image.naturalWidth > 0)"
        )
        assert page.locator("b").count() == 0 and "<b>0" in page.inner_text("table")
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]

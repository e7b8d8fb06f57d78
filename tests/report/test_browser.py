"""The report and MLflow's own UI, in a real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from raytrain.jobs.driver import rebuild_report
from tests.support.processes import free_port, serving

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
A4_PIXELS = 680
"""Between the margins."""

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        expect.set_options(timeout=30_000)
        yield browser.new_page(viewport={"width": 1600, "height": 1000})
        browser.close()


@pytest.mark.parametrize("report", ["grid_report", "ensemble_report"])
def test_the_report_opens_alone_and_fits_on_paper(request, report, tmp_path, page):
    folder = request.getfixturevalue(report).path
    alone, fetched = tmp_path / "report.html", []
    shutil.copy(folder / "report.html", alone)
    page.on("request", lambda fetch: fetched.append(fetch.url))
    page.goto(alone.as_uri())
    expect(page.locator("#answer")).to_be_in_viewport(ratio=1)
    drawn = page.evaluate("[...document.images].filter(image => image.naturalWidth).length")
    assert drawn == len(list(folder.glob("figures/*.png")))
    assert [url for url in fetched if not url.startswith("data:")] == [alone.as_uri()]

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_PIXELS, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") <= A4_PIXELS


def test_mlflow_filters_compares_overlays_and_opens_the_report(grid_report, tmp_path, page):
    run, port = shutil.copytree(grid_report.path, tmp_path / "grid"), free_port()
    rebuild_report(run)
    address = f"http://127.0.0.1:{port}"
    runs_page = f"{address}/#/experiments/1/runs?workflowType=machine_learning"
    # The UI's assistant looks for language models on the machine.
    page.route(lambda url: "/assistant/" in url or address not in url, lambda route: route.abort())
    with serving(f"{address}/health", "raytrain", "ui", run, "--port", port):
        page.goto(runs_page)
        expect(page.get_by_role("button", name=f"scans ({grid_report.info.data_fingerprint})")).to_be_visible()

        search = page.get_by_placeholder("metrics.rmse")
        search.fill("params.architecture = 'retinet' and params.stopper = 'entropy'")
        search.press("Enter")
        expect(page.get_by_text("7 matching runs")).to_be_visible()  # six rates, and their parent
        page.get_by_role("gridcell", name="grid").get_by_role("button").click()
        rows = page.get_by_role("row").filter(has=page.get_by_role("link", name="retinet"))
        expect(rows).to_have_count(6)
        for row in rows.all()[:3]:
            row.get_by_role("checkbox").first.click()

        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.locator(".parcoords .axis-title", has_text="learning_rate")).to_be_visible()
        expect(page.locator(".parcoords .axis-title", has_text="seed")).to_have_count(0)
        page.get_by_role("link", name="entropy", exact=True).click()
        curves = page.locator(".scatterlayer .js-line")
        expect(curves.nth(2)).to_be_attached()
        assert len({curve.get_attribute("d") for curve in curves.all()}) == 3

        page.goto(runs_page)
        page.get_by_role("link", name="grid", exact=True).click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").click()
        expect(page.frame_locator("iframe").locator("#answer")).to_contain_text("the entropy rule trained")

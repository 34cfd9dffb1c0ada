"""Lays the report out in headless Chromium, and measures it there."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    not CHROMIUM and "CI" not in os.environ, reason="needs chromium on PATH"
)

WIDTHS = (360, 1100)
# The report allows no script, so a wrapper page loads it in iframes and measures it.
MEASURE_SCRIPT = """
const isWithin = (inner, outer) => inner.left >= outer.left - 2 && inner.right <= outer.right + 2
    && inner.top >= outer.top - 2 && inner.bottom <= outer.bottom + 2;
onload = () => {
  const results = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument;
    const selectAll = (query) => [...page.querySelectorAll(query)];
    const getBox = (element) => element.getBoundingClientRect();
    const labels = selectAll("svg text");
    results[frame.name] = {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      requestCount: frame.contentWindow.performance.getEntriesByType("resource").length,
      activeElementCount: selectAll("script, img, [onerror]").length,
      title: page.title,
      figureSizes: selectAll("svg[role=img]")
        .map((svg) => Math.min(getBox(svg).width, getBox(svg).height)),
      clippedLabels: labels.filter((text) => !isWithin(getBox(text), getBox(text.ownerSVGElement)))
        .map((text) => text.textContent),
      minFontSize: Math.min(...labels.map((text) => text.ownerSVGElement.getScreenCTM().a
        * parseFloat(frame.contentWindow.getComputedStyle(text).fontSize))),
      labels: labels.map((text) => text.textContent),
    };
  }
  document.body.textContent = JSON.stringify(results);
};
"""


def run_chromium(directory, *arguments):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"  # Chromium does not start as root otherwise.
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={directory}"]
    process = subprocess.run([*command, *arguments], capture_output=True, timeout=180, check=True)
    return process.stdout.decode()


@pytest.fixture(scope="module")
def measurements(report_paths, tmp_path_factory):
    directory = tmp_path_factory.mktemp("browser")
    frames = "".join(
        f'<iframe name="{name} {width}" width="{width}" height="800" '
        f'srcdoc="{html.escape(path.read_text(encoding="utf-8"))}"></iframe>'
        for name, path in report_paths.items()
        for width in WIDTHS
    )
    wrapper_path = directory / "wrapper.html"
    wrapper_path.write_text(
        f'<meta charset="utf-8"><script>{MEASURE_SCRIPT}</script>{frames}', "utf-8"
    )
    dom = run_chromium(directory / "profile", "--dump-dom", wrapper_path.as_uri())
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["classification", "regression", "wide"])
def test_page_fits_viewport_with_legible_unclipped_labels(measurements, name, width):
    page = measurements[f"{name} {width}"]
    assert (page["overflow"], page["requestCount"], page["activeElementCount"]) == (0, 0, 0)
    assert len(page["figureSizes"]) == (10 if name == "regression" else 11)
    assert min(page["figureSizes"]) > 70
    assert page["clippedLabels"] == []
    assert page["minFontSize"] >= 6


def test_labels_are_rendered_as_text(measurements):
    page = measurements["wide 1100"]
    assert page["title"] == "Predicting </title><b>$x$ 種類"
    assert {"東京都", "القاهرة", "दिल्ली", "$5 to $10", "_hidden"} <= set(page["labels"])


def test_page_prints_on_three_to_eight_pages(report_paths, tmp_path):
    pdf_path = tmp_path / "report.pdf"
    run_chromium(tmp_path / "profile", f"--print-to-pdf={pdf_path}", report_paths["wide"].as_uri())
    assert 3 <= len(re.findall(rb"/Type /Page\b", pdf_path.read_bytes())) <= 8

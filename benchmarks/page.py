"""How soon the page shows a study, and whether it stays responsive with many pictures.

    python benchmarks/page.py MODEL FILE_OR_FOLDER [--scans 200] [--repeats 3]

The service is started as users start it. Chromium must be on the PATH.
"""

import argparse
import shutil
import statistics
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from tumorboard.scans import SCAN_SUFFIXES, is_mask_name, list_files, suffix_of
from tumorboard.serving.server import serving

_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--enable-unsafe-swiftshader",  # WebGL without a graphics card
]
# Reading a pixel waits until the graphics card, or its stand-in, has drawn.
_HELPERS = """
window.longest = 0;
new PerformanceObserver((tasks) => {
  for (const task of tasks.getEntries()) longest = Math.max(longest, task.duration);
}).observe({ type: "longtask" });
window.drawn = async () => {
  const [result, viewer] = ["result", "viewer"].map((id) => document.getElementById(id));
  do await new Promise(requestAnimationFrame);
  while (result.hidden || viewer.ariaBusy !== "false");
  const gl = document.getElementById("canvas").getContext("webgl2");
  gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
  await new Promise(requestAnimationFrame);
  return performance.now();
};
"""
# From the first byte of the reply that holds the answers, which is the largest.
_SINCE_ANSWER = """async () => {
  const end = await drawn();
  const replies = performance.getEntriesByType("resource").filter(({ name }) => /jobs./.test(name));
  return end - replies.sort((a, b) => b.transferSize - a.transferSize)[0].responseStart;
}"""
_CLICK = """async (one) => {
  const start = performance.now();
  one.click();
  return (await drawn()) - start;
}"""


def _timed(page: Page, url: str, files: list[Path]) -> dict[str, float]:
    page.goto(url)
    page.wait_for_selector("#model")
    page.evaluate("performance.setResourceTimingBufferSize(1e5)")
    page.set_input_files("#files", files)
    page.wait_for_selector("#progress")
    page.evaluate("longest = 0")
    times = {"from the answer to the screen": page.evaluate(_SINCE_ANSWER)}
    if page.is_visible("#batch"):
        for action, selector in (("sort", "#batch-head"), ("open a scan", "#batch-rows")):
            buttons = page.locator(f"{selector} button")
            times[action] = max(buttons.nth(number).evaluate(_CLICK) for number in (-1, 0, 1))
        times["longest pause of the page"] = page.evaluate("longest")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--scans", type=int, default=200, help="the most files to send")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    found = list_files(given.data).files if given.data.is_dir() else [given.data]
    files = [one for one in found if suffix_of(one) in SCAN_SUFFIXES and not is_mask_name(one)]
    files = files[: given.scans]
    with serving(given.model, port=0) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_ARGUMENTS
        )
        page = browser.new_page(viewport={"width": 1366, "height": 900})
        page.set_default_timeout(600_000)
        page.add_init_script(_HELPERS)
        runs = [_timed(page, url, files) for _ in range(given.repeats)]
    print(f"{len(files)} files, {given.repeats} runs")
    for name in runs[0]:
        times = [run[name] for run in runs]
        print(f"{name}: median {statistics.median(times):.0f} ms, at most {max(times):.0f} ms")


if __name__ == "__main__":
    main()

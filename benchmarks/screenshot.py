"""Takes docs/report.png: the HTML report of examples/runs/h100.json, down to its first effects.

python -m benchmarks.screenshot
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.browser import resize, start, visit
from perfsuite.report.formats import run_page
from perfsuite.store.runs import read_run

ROOT = Path(__file__).parents[1]
WIDTH = 1240


def main() -> None:
    browser = start() or sys.exit("This needs selenium, and Debian's chromium and chromium-driver.")
    with browser, tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        page.write_text(run_page(read_run(ROOT / "examples/runs/h100.json")), "utf-8")
        visit(browser, page, WIDTH)
        search = browser.find_element("css selector", "#timed input")
        search.send_keys("fp8[8192-e4m3]")
        browser.execute_script("arguments[0].blur()", search)
        card = browser.find_element("css selector", "#effects .card").rect
        resize(browser, WIDTH, round(card["y"] + card["height"]) + 10)
        browser.save_screenshot(ROOT / "docs/report.png")


if __name__ == "__main__":
    main()

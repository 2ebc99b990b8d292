"""Takes docs/report.png: the view of one case in the comparison of two runs, down to its kernels.

    python -m benchmarks.screenshot OLD.json NEW.json [--case WORD] [-o FILE]

It shows the worst case whose id holds WORD. `benchmarks.step_faults` writes two such files.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.browser import resize, start, visit
from perfsuite.compare.comparison import compare
from perfsuite.compare.findings import worst_first
from perfsuite.compare.sides import key_of
from perfsuite.judge.gate import Policy
from perfsuite.report.formats import render_comparison
from perfsuite.report.links import fragment
from perfsuite.store.sides import read_side

WIDTH = 1100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--case", default="", metavar="WORD")
    parser.add_argument("-o", type=Path, default=Path(__file__).parents[1] / "docs/report.png")
    given = parser.parse_args()
    found = compare(read_side(given.old), read_side(given.new), Policy())
    steps = (
        case
        for case in worst_first(found.cases.values())
        if given.case in case.record.id and len(case.judgement.baseline_kernels_us) > 1
    )
    case = next(steps, None) or sys.exit("No such case has several kernels' times in both files.")
    browser = start() or sys.exit("This needs selenium, and Debian's chromium and chromium-driver.")
    with browser, tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        page.write_text(render_comparison(found, "html"), "utf-8")
        visit(browser, page, WIDTH, fragment=fragment(key_of(case)))
        bars = browser.find_element("css selector", ":target .kernels").rect
        resize(browser, WIDTH, round(bars["y"] + bars["height"]) + 4)
        browser.save_screenshot(given.o)
    print(f"{given.o} shows {case.record.id}.")


if __name__ == "__main__":
    main()

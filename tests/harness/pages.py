"""A report's page in a real browser."""

from pathlib import Path

from click.testing import CliRunner
from made_up import record

from benchmarks.browser import visit
from perfsuite.cli import main
from perfsuite.hardware.devices import model_key
from perfsuite.hardware.roofline import roofline
from perfsuite.store.runs import read_run, write_run

EXAMPLE = read_run(Path(__file__).parents[2] / "examples/runs/h100.json")
(H100,) = EXAMPLE.devices


def on_h100(time_us, work, **fields):
    fields = {"device": model_key(H100.name), "roofline": roofline(work, H100)} | fields
    return record(time_us, work=work, **fields)


class Page:
    def __init__(self, browser, folder):
        self.browser, self.folder = browser, folder

    def open(self, *runs, command="report", **screen):
        files = [self.folder / f"{index}.json" for index in range(len(runs))]
        for file, run in zip(files, runs, strict=True):
            write_run(file, run)
        page = self.folder / "report.html"
        sources = [self.folder] if command == "history" else files
        arguments = [command, *map(str, sources), "--format=html", f"-o{page}"]
        CliRunner().invoke(main, arguments, catch_exceptions=False)
        visit(self.browser, page, **screen)
        # A script's error is logged, and so is anything that the page's policy had to block.
        assert self.browser.get_log("browser") == []

    def each(self, selector, expression="one.textContent.trim()"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((one) => {expression})"
        return self.browser.execute_script(script, selector)

    def boxes(self, selector):
        return self.each(selector, "one.getBoundingClientRect().toJSON()")

    def heights(self, selector):
        return [-(box["top"] + box["bottom"]) / 2 for box in self.boxes(selector)]

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def column(self, section, heading):
        index = self.each(f"#{section} th").index(heading) + 1
        return self.each(f"#{section} td:nth-child({index})")

    def sort(self, section, heading):
        index = self.each(f"#{section} th").index(heading) + 1
        self.find(f"#{section} th:nth-child({index}) button").click()
        return self.column(section, heading)

    def settle(self):
        """Wait for the events that a change of address has queued."""
        wait = "requestAnimationFrame(() => setTimeout(arguments[0]))"
        self.browser.execute_async_script(wait)
        assert self.browser.get_log("browser") == []

    def open_case(self):
        """Return the id of the case whose view shows, or None where the report does."""
        self.settle()
        shown = self.each("header, .view", "one.checkVisibility() && one.querySelector('h2, h1')")
        (heading,) = filter(None, shown)
        return heading.get_attribute("textContent") if heading.tag_name == "h2" else None

    def press(self, *keys):
        for key in keys:
            self.browser.switch_to.active_element.send_keys(key)

    def tap(self, x, y):
        for kind, points in (("touchStart", [{"x": x, "y": y}]), ("touchEnd", [])):
            event = {"type": kind, "touchPoints": points}
            self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", event)

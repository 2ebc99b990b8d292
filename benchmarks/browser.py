"""A headless Chromium, for the HTML report's tests and its screenshot."""

import shutil
from importlib.util import find_spec
from pathlib import Path


def start():
    """Start the installed browser, if there is one. Selenium would otherwise download its own."""
    driver = shutil.which("chromedriver")
    if driver is None or find_spec("selenium") is None:
        return None
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    # Its sandbox refuses to run as root, which a container is.
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--hide-scrollbars"):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def resize(browser, width: int, height: int = 900) -> None:
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def visit(browser, page: Path, width: int = 1280, theme: str = "light", fragment: str = "") -> None:
    resize(browser, width)
    features = [{"name": "prefers-color-scheme", "value": theme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    browser.get(page.as_uri() + (fragment and f"#{fragment}"))

"""A headless Chromium, for the HTML report's tests and its screenshot."""

import shutil
from pathlib import Path

from selenium import webdriver


def start() -> webdriver.Chrome | None:
    """Start the installed browser, if there is one. Selenium would otherwise download its own."""
    driver = shutil.which("chromedriver")
    if driver is None:
        return None
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    # Its sandbox refuses to run as root, which a container is.
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--hide-scrollbars"):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def resize(browser: webdriver.Chrome, width: int, height: int = 900) -> None:
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def visit(browser: webdriver.Chrome, page: Path, width: int = 1280, theme: str = "light") -> None:
    resize(browser, width)
    features = [{"name": "prefers-color-scheme", "value": theme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    browser.get(page.as_uri())

"""Starts headless Chromium, which can reach only loopback, and reads its page. Use it as `with browser:`."""

import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import JavascriptException
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

QUIET = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)
# These parts of the browser show no page, and take two fifths of its start.
UNUSED = (
    "disable-extensions disable-component-extensions-with-background-pages disable-software-rasterizer "
    "disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIReloadButton,InitialWebUI,PreloadTopChromeWebUI,"
    "SpareRendererForSitePerProcess,OptimizationHints,Translate,MediaRouter"
)

options = webdriver.ChromeOptions()
if binary := shutil.which("chromium"):
    options.binary_location = binary
for flag in [*QUIET.split(), *UNUSED.split(), "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*, EXCLUDE localhost"]:
    options.add_argument(f"--{flag}")
if os.geteuid() == 0:
    options.add_argument("--no-sandbox")
options.accept_insecure_certs = True
options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
browser = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def wait_until(condition):
    # A script fails if the page navigates while it runs.
    return WebDriverWait(browser, 60, 0.05, [JavascriptException]).until(lambda _: condition())


def texts(selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(it => it.innerText)", selector
    )


def words(selector):
    return " ".join(" ".join(texts(selector)).split())


def is_loaded():
    """After a redirect, a page's text is there before its scripts have been fetched."""
    return script("return document.readyState") == "complete"


def expect(selector, *parts):
    try:
        wait_until(lambda: all(part in words(selector) for part in parts) and is_loaded())
    except Exception as error:
        raise AssertionError(f"{selector} lacks one of {parts}: {words(selector)}") from error


def expect_gone(selector):
    wait_until(lambda: not texts(selector))


def script(source, *arguments):
    return browser.execute_script(source, *arguments)


def press(*keys):
    ActionChains(browser).send_keys(*keys).perform()


def emulate(width, scheme="light"):
    feature = {"name": "prefers-color-scheme", "value": scheme}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def find(selector):
    return browser.find_element(By.CSS_SELECTOR, selector)

"""Looks at every page of one cluster. Arguments: `allot`, the text that must stay text, a folder."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from chromium import browser, emulate, expect, find, texts
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

ALLOT, MARKUP, SCREENSHOTS = sys.argv[1:]
LINK = subprocess.check_output([ALLOT, "ui"], text=True).strip()
SITE = LINK.split("/sign-in")[0]


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05


def sign_in():
    browser.get(SITE)
    expect("h1", "Sign in")
    find("[name=token]").send_keys("allot-wrong\n")
    expect("#problem", "does not know this token")
    browser.get(LINK)
    expect("#sign-out", "admin")
    assert browser.current_url == f"{SITE}/"
    browser.get_log("browser")


def read_the_map():
    expect(".summary", "0.75 allocated", "0.6 really used", "1 shared, 1 cordoned")
    expect(".tile.shared", "vision +1", "25% free")
    expect(".tile.cordoned", "⊘", "cordoned")
    expect(".tile.free", "free")
    expect("#waiting", "blocked", "waiting for 1 gpu", "held by")
    assert MARKUP in find(".tile.cordoned").get_attribute("title")
    whole = find(".tile.shared .bar").rect["width"]
    parts = browser.find_elements(By.CSS_SELECTOR, ".tile.shared rect")
    assert [round(part.rect["width"] / whole, 1) for part in parts[:1]] == [0.5], [part.rect for part in parts]
    assert len({part.value_of_css_property("fill") for part in parts}) == 2


def look_at_every_page():
    pages = {
        "cluster": ("/", ".resource", MARKUP),
        "worker": ("/workers/node1", "#devices", MARKUP, "75%", "60%"),
        "list": ("/apps", "table", MARKUP),
        "command": ("/apps/0", "h1, #executors", MARKUP, "gpu 0 (0.5)", "from +0:00:0"),
        "job": ("/apps/3", "#stages, #failures", "2 of 3 finished, 1 failed", "skipped", "task 1 of first", MARKUP),
        "output": ("/apps/0/logs", "#stdout", MARKUP),
        "executor": ("/apps/3/logs", "#tasks", "task 2 of first", MARKUP),
        "task": ("/apps/3/logs?stage=first&task=1", "#output", MARKUP),
        "search": (f"/apps/0/logs?q={quote(MARKUP)}", ".matches mark", MARKUP),
        "tasks": ("/apps/3/tasks", "#list", "Task 1 failed"),
        "queue": ("/queue", "#waiting", "blocked", "first in line"),
        "teams": ("/teams", "#over-time", "research"),
    }
    Path(SCREENSHOTS).mkdir(parents=True, exist_ok=True)
    for scheme, width in ("dark", 360), ("light", 1280):
        emulate(width, scheme)
        for name, (path, selector, *parts) in pages.items():
            browser.get(SITE + path)
            expect(selector, *parts)
            assert texts("u") == [], name
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width, name
            browser.save_screenshot(f"{SCREENSHOTS}/{name}-{scheme}.png")
        text = luminance(find("body").value_of_css_property("color"))
        assert (text > 0.5) == (scheme == "dark")
        for owner in range(8):
            browser.execute_script(f"document.querySelector('h1').style.color = 'var(--owner{owner})'")
            darker, lighter = sorted([text, luminance(find("h1").value_of_css_property("color"))])
            assert lighter / darker >= 4.5, f"text is hard to read on colour {owner} in {scheme}"


def search():
    browser.get(SITE)
    expect(".map", "node1")
    find("[name=q]").send_keys(MARKUP + "x\n")
    expect("#live", "No worker matches")
    assert find("[name=q]").get_attribute("value") == MARKUP + "x" and texts("u") == []


def watch_it_change():
    browser.get(f"{SITE}/apps/0/logs")
    Path("more").touch()
    expect("#stdout", "later")
    browser.get(SITE)
    expect(".map", "node1")
    browser.execute_script("document.querySelector('.map a').focus()")
    Path("go").touch()
    expect(".tile.shared", "50% free")
    assert browser.switch_to.active_element.text == "node1"
    browser.execute_script("getSelection().selectAllChildren(document.querySelector('.tile'))")
    expect("#stale:not([hidden])", "while text is selected")
    browser.execute_script("getSelection().selectAllChildren(document.querySelector('header nav'))")
    WebDriverWait(browser, 60).until(lambda _: texts("#stale:not([hidden])") == [])
    assert browser.get_log("browser") == []

    find("#sign-out").click()
    expect("h1", "Sign in")
    browser.get(LINK)
    expect(".map", "node1")
    os.kill(int(os.environ["MASTER_PID"]), signal.SIGTERM)
    expect("#stale:not([hidden])", "This is from")
    expect(".tile.shared", "vision")


with browser:
    for step in sign_in, read_the_map, look_at_every_page, search, watch_it_change:
        step()
print("all was as it should be")

"""The buttons that change work and workers."""

import http.server
import json
import threading
from urllib.parse import urlsplit

from chromium import browser, expect, expect_gone, press, script, texts, wait_until
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select
from site_under_test import SITE, allot, follow, new_token, run, show, sign_in, start, type_in, until, visit

DIALOG = "dialog[open]"


def tab_to(label):
    for _ in range(30):
        press(Keys.TAB)
        if browser.switch_to.active_element.text == label:
            return
    raise AssertionError(f"the keyboard does not reach {label}")


def kills_by_keyboard_after_asking():
    token = new_token("ana")
    app = start(until("never"), token=token)
    sign_in("ana", token)
    visit(f"/apps/{app}", "h1", "running")
    tab_to("Kill…")
    press(Keys.ENTER)
    expect(DIALOG, "Kill sh?")
    press(Keys.ENTER)
    expect_gone(DIALOG)
    assert show(app)["changes"] == []
    press(Keys.ENTER)
    expect(DIALOG, "Kill sh?")
    type_in(f"{DIALOG} [name=reason]", "wrong data\n")
    expect("h1", "killed")
    expect("#changes", "ana killed it: wrong data")


def holds_requeues_and_releases():
    app = start(until("never"))
    visit(f"/apps/{app}", "h1", "running")
    follow("Hold")
    expect("h1", "held")
    follow("Requeue…")
    follow("Requeue")
    expect("h1", "waiting")
    follow("Release")
    expect("#attempts", "2 running", "1 stopped requeued")


def changes_limits():
    app = start(until("never"), "--time-limit", "1h")
    visit(f"/apps/{app}", "h1", "running")
    follow("Change limits…")
    type_in("[name=time_limit]", "+30\n")
    expect(f"{DIALOG} [role=alert]", "write 30s, or 30min")
    type_in("[name=time_limit]", "+30min\n")
    expect("#facts", "Time limit 1 h 30 min")


def kills_one_task():
    app = start(f"echo up; {until('never')}", "--array", "1-2")
    visit(f"/apps/{app}/logs?task=2", "#output", "up")
    follow("Kill this task…")
    follow("Kill")
    expect("#state", "killed")
    assert show(app)["state"] == "running"


def cordons_and_drains():
    def health():
        return [device["health"] for device in json.loads(allot("devices", "--json"))]

    visit("/workers/node1", "#devices")
    follow("Cordon…")
    Select(script("return document.querySelector('dialog [name=device]')")).select_by_visible_text("gpu 1")
    type_in(f"{DIALOG} [name=reason]", "loud fan\n")
    expect("#changes", "admin cordoned gpu 1: loud fan")
    assert health() == ["healthy", "cordoned"]
    follow("Uncordon")
    wait_until(lambda: health() == ["healthy"] * 2)
    follow("Drain…")
    follow("Drain")
    expect("h1", "draining")
    expect("#changes", "admin drained it")


def offers_only_what_the_role_allows():
    token = new_token("ana")
    app = start(until("never"), token=token)
    sign_in("ana", token)
    visit("/workers/node1", "#devices")
    assert texts("#actions, dialog") == []
    sign_in("guest", new_token("guest", "--role", "viewer"))
    visit(f"/apps/{app}", "#facts")
    assert texts("#actions, dialog") == []


class Blank(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<h1>Another port</h1>")

    def log_message(self, *_):
        pass


def cannot_be_triggered_from_another_port():
    app, host = start(until("never")), urlsplit(SITE).hostname
    server = http.server.ThreadingHTTPServer((host, 0), Blank)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    browser.get(f"http://{host}:{server.server_port}/")
    kill = f"{SITE}/apps/{app}/kill"
    send = "return fetch(arguments[0], {method: 'POST', body: new URLSearchParams(), ...arguments[1]}).then(() => 0, () => 0)"
    for options in {"mode": "no-cors", "credentials": "include"}, {"headers": {"Allot-Session": "none"}}:
        script(send, kill, options)
    assert "blocked by CORS" in str(browser.get_log("browser"))
    script(
        "document.body.append(Object.assign(document.createElement('form'), arguments[0]))",
        {"method": "post", "action": kill},
    )
    script("document.forms[0].submit()")
    expect("body", "only the web UI's own pages")
    visit(f"/apps/{app}/kill", "#problem", "does not take that method")
    assert show(app)["changes"] == []

    visit(f"/apps/{app}", "#actions")
    follow("Kill…")
    follow("Kill")
    expect("h1", "killed")


run(globals())

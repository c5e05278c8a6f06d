"""The cluster that the Rust test has started.

A check's arguments are its name and `allot` with its options.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from chromium import browser, emulate, expect, find, script, texts, wait_until

CHECK, ALLOT, *CLIENT_OPTIONS = sys.argv[1:]
MASTER_PID = int(os.environ["MASTER_PID"])


def allot(*arguments, token=None, status=0):
    environment = {**os.environ, **({"ALLOT_TOKEN": token} if token else {})}
    ended = subprocess.run(
        [ALLOT, *CLIENT_OPTIONS, *arguments], env=environment, capture_output=True, text=True, check=False
    )
    assert ended.returncode == status, (arguments, ended.stderr[-2000:])
    return ended.stdout.strip()


SITE = "/".join(allot("ui").split("/")[:3])


def until(name):
    """A command that waits for a file."""
    return f"until [ -e {Path(name).absolute()} ]; do sleep 0.05; done"


def start(command, *options, token=None):
    return allot("run", "--detach", *options, "sh", "-c", command, token=token)


def finish(command, *options, status=0):
    app = start(command, *options)
    allot("wait", app, status=status)
    return app


def show(app):
    return json.loads(allot("show", app, "--json"))


def new_token(user, *options):
    return allot("token", "create", user, *options)


def sign_in(user="admin", token=None):
    if browser.current_url.startswith(SITE):
        script("localStorage.clear()")
    link = allot("ui", token=token)
    browser.get(link)
    if "sign-in" in link:
        expect("#sign-out", user)


def visit(path, selector="h1", *parts):
    browser.get(SITE + path)
    wait_until(lambda: texts(selector))
    expect(selector, *parts)


def follow(label):
    """Clicks the link or the button with this text, once it is there."""
    click = """const it = [...document.querySelectorAll("a, button")]
        .find(it => it.checkVisibility() && it.innerText.trim() === arguments[0]);
        it?.click(); return Boolean(it)"""
    wait_until(lambda: script(click, label))


def type_in(selector, text):
    find(selector).clear()
    find(selector).send_keys(text)


def run(checks):
    with browser:
        emulate(1280)
        sign_in()
        checks[CHECK]()
        errors = [entry for entry in browser.get_log("browser") if entry["source"] != "network"]
        assert errors == [], errors

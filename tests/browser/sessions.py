"""The checks of tests/suite/web/browser_sessions.rs. Arguments: the name of one, and the visitor's link.

The working directory has `other.pem` for the server on another port, the visitor's token in `visitor.token`, and
another user's link in `other.link`.
"""

import http.client
import http.server
import re
import select
import socket
import socketserver
import ssl
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

from chromium import browser, expect, find, texts, wait_until

CHECK, LINK = sys.argv[1:]
MASTER = urlsplit(LINK)
SITE = f"{MASTER.scheme}://{MASTER.netloc}"
LOGS = f"{SITE}/apps/0/logs"
# What each route shows to the visitor, and to nobody who is not signed in.
PRIVATE = {
    "/": "node1",
    "/apps": "private-plan",
    "/apps/0": "private-plan",
    "/apps/0/logs": "private-output",
    "/json/": "private-plan",
    "/metrics": "allot_workers",
}
received = []


class Recorder(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        received.append((self.path, dict(self.headers)))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        if self.path == "/overwrite":
            for name in re.findall(r"([^=; ]+)=", self.headers.get("Cookie", "")):
                self.send_header("Set-Cookie", f"{name}=planted; Path=/; HttpOnly")
        self.end_headers()
        self.wfile.write(b"<h1>Another port</h1>")

    def log_message(self, *_):
        pass


class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection((MASTER.hostname, MASTER.port)) as master:
            other_end = {master: self.request, self.request: master}
            while True:
                source = select.select(list(other_end), [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                other_end[source].sendall(data)


def serve(host, handler):
    """Returns the port. The server ends with this process."""
    server = http.server.ThreadingHTTPServer((host, 0), handler)
    if MASTER.scheme == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("other.pem")
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def sign_in(link=LINK):
    browser.get(link)
    expect("header", "Sign out visitor")


def go_to_another_port():
    """By a link on the present page, without the `rel` that the pages' own links have."""
    url = f"{MASTER.scheme}://{MASTER.hostname}:{serve(MASTER.hostname, Recorder)}/"
    browser.execute_script("Object.assign(document.createElement('a'), {href: arguments[0]}).click()", url)
    expect("h1", "Another port")


def ask_master(path, headers):
    if MASTER.scheme == "https":
        connection = http.client.HTTPSConnection(MASTER.netloc, context=ssl._create_unverified_context())
    else:
        connection = http.client.HTTPConnection(MASTER.netloc)
    connection.request("GET", path, headers={**headers, "Host": MASTER.netloc, "Connection": "close"})
    with connection.getresponse() as response:
        return response.read().decode()


def opened_by(requests):
    """The routes that open to these requests' headers, or to any long word in them as any kind of credential."""
    attempts = [headers for _, headers in requests]
    opened = set()
    for word in set(re.findall(r"[\w.-]{32,}", str(requests))):
        attempts += [{"Allot-Session": word}, {"Authorization": f"Bearer {word}"}]
        if "data-session" in ask_master(f"/sign-in?pass={word}", {}):
            opened.add("/sign-in")
    for headers in attempts:
        opened |= {path for path, private in PRIVATE.items() if private in ask_master(path, headers)}
    return opened


def replay():
    sign_in()
    go_to_another_port()
    # A cookie with a path would be sent to the same path here.
    for path in [*PRIVATE, "/sign-in"]:
        browser.execute_script("return fetch(arguments[0]).then(() => null)", path)
    browser.execute_script(
        "return fetch('/?' + JSON.stringify([document.cookie, document.referrer, name, localStorage, sessionStorage]))"
        ".then(() => null)"
    )
    assert len(received) > len(PRIVATE)
    assert not (opened := opened_by(received)), f"another port can read {sorted(opened)}"

    # The same replay does get in with the real session.
    sign_in()
    assert opened_by([(browser.execute_script("return JSON.stringify(localStorage)"), {})]) == set(PRIVATE)


def fetch():
    sign_in()
    go_to_another_port()
    read = "return fetch(...arguments).then(it => it.text(), () => '')"
    for path in PRIVATE:
        for options in {}, {"mode": "no-cors"}, {"headers": {"Allot-Session": "x"}}:
            assert browser.execute_script(read, SITE + path, {"credentials": "include", **options}) == "", path


def frame():
    sign_in()
    go_to_another_port()
    browser.execute_async_script(
        "const [src, done] = arguments;"
        "document.body.append(Object.assign(document.createElement('iframe'), {src, onload: () => done()}))",
        LOGS,
    )
    browser.switch_to.frame(0)
    assert browser.execute_script("return location.href") != LOGS


def window():
    sign_in()
    go_to_another_port()
    opener = browser.current_window_handle
    browser.execute_script("window.opened = open(arguments[0])", LOGS)
    browser.switch_to.window(wait_until(lambda: set(browser.window_handles) - {opener}).pop())
    expect("#stdout", "private-output")
    assert browser.execute_script("return opener === null")
    browser.switch_to.window(opener)
    wait_until(lambda: browser.execute_script("return opened.closed"))


def plant_cookies():
    sign_in()
    go_to_another_port()
    browser.execute_script("return fetch('/overwrite').then(() => null)")
    # More than a browser keeps for one host.
    browser.execute_script("for (let n = 0; n < 400; n++) document.cookie = `c${n}=${'é'.repeat(500)}`")
    browser.get(LOGS)
    assert len(browser.get_cookies()) > 100
    expect("body", "Sign out visitor", "private-output")


def offer_anothers_link():
    sign_in()
    go_to_another_port()
    browser.execute_script("location = arguments[0]", Path("other.link").read_text())
    expect("#new-session:not([hidden])", "Sign in as other")


def keep_sign_in():
    offer_anothers_link()
    find("#new-session a").click()
    expect("header", "Sign out visitor")


def change_sign_in():
    offer_anothers_link()
    find("#new-session button").click()
    expect("header", "Sign out other")


def open_in_new_tab():
    sign_in()
    browser.switch_to.new_window("tab")
    for path, private in PRIVATE.items():
        browser.get(SITE + path)
        expect("main", private)
        assert browser.current_url == SITE + path


def open_colleagues_address():
    browser.get(LOGS)
    expect("h1", "Sign in")
    find("[name=token]").send_keys(Path("visitor.token").read_text() + "\n")
    expect("#stdout", "private-output")


def keep_scroll_position():
    sign_in()
    browser.set_window_size(500, 300)
    browser.get(f"{SITE}/apps/0")
    expect("#tail", "200")
    browser.execute_script("scrollTo(0, 700)")
    browser.refresh()
    wait_until(lambda: browser.execute_script("return scrollY") == 700)
    browser.get(SITE)
    expect(".map", "node1")
    browser.back()
    wait_until(lambda: browser.execute_script("return scrollY") == 700)


def sign_out():
    sign_in()
    first = browser.current_window_handle
    find("#pause").click()
    browser.switch_to.new_window("tab")
    browser.get(LOGS)
    expect("#stdout", "private-output")
    find("#sign-out").click()
    expect("h1", "Sign in")
    browser.switch_to.window(first)
    expect("h1", "Sign in")


def tunnel():
    near_end = f"localhost:{serve('127.0.0.1', Tunnel)}"
    sign_in(LINK.replace(MASTER.netloc, near_end))
    browser.get(LOGS.replace(MASTER.netloc, near_end))
    expect("#stdout", "private-output")


def open_without_tokens():
    browser.get(LINK)
    expect("#pause:not([hidden])", "Pause")
    assert texts("#sign-out:not([hidden])") == []


with browser:
    globals()[CHECK]()

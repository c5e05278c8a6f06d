"""Uses JupyterLab through `allot forward`, before and after it has been killed once."""

import json
import socket
import subprocess
import urllib.request

import websocket
from cluster import WORKER, allot, cluster, show, wait_for

TOKEN = "only-for-this-test"


def evaluate(address, expression):
    start = urllib.request.Request(f"http://{address}/api/kernels?token={TOKEN}", data=b"{}")
    with urllib.request.urlopen(start) as response:
        kernel = json.load(response)["id"]
    channel = websocket.create_connection(f"ws://{address}/api/kernels/{kernel}/channels?token={TOKEN}", timeout=100)
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "test", "username": "", "version": "5.3"}
    request = {"code": expression, "silent": False}
    channel.send(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "content": request}))
    while (message := json.loads(channel.recv()))["msg_type"] != "execute_result":
        pass
    channel.close()
    return message["content"]["data"]["text/plain"]


def is_reachable(port):
    with socket.socket() as probe:
        return probe.connect_ex((WORKER, port)) == 0


with cluster():
    options = ["--port", "lab", "--restart", "--health", "/api", "--env", f"JUPYTER_TOKEN={TOKEN}"]
    lab = ["jupyter", "lab", "--no-browser", "--allow-root", "--port", "{port.lab}"]
    offline = ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    app = allot("run", "--detach", "--chdir", "..", *options, "--", *lab, *offline, check=True).stdout.strip()
    with subprocess.Popen(["allot", "forward", app], stdout=subprocess.PIPE, text=True) as forward:
        try:
            address = forward.stdout.readline().strip()
            for attempt in [1, 2]:
                wait_for("JupyterLab", lambda n=attempt: (it := show(app))["ready"] and len(it["attempts"]) == n)
                assert not is_reachable(show(app)["ports"]["lab"]["port"])
                with urllib.request.urlopen(f"http://{address}/lab?token={TOKEN}") as page:
                    assert b"<title>JupyterLab</title>" in page.read()
                print("attempt", evaluate(address, "import os; int(os.environ['ALLOT_ATTEMPT'])"), flush=True)
                if attempt == 1:
                    allot("signal", app, "KILL", check=True)
        finally:
            allot("kill", app, check=True)
    assert forward.returncode == 0

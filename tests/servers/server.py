"""An HTTP server on the port `web`. GET says where it runs, POST is echoed, and it hangs while `hang-ATTEMPT` exists."""

import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ATTEMPT = os.environ["ALLOT_ATTEMPT"]


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        while os.path.exists(f"hang-{ATTEMPT}"):
            time.sleep(0.05)
        where = f"attempt {ATTEMPT} task {os.environ['ALLOT_TASK_ID']}"
        self.answer(503 if os.path.exists("loading") else 200, where.encode())

    def do_POST(self):
        self.answer(200, self.rfile.read())


ThreadingHTTPServer(("127.0.0.1", int(os.environ["ALLOT_PORT_WEB"])), Handler).serve_forever()

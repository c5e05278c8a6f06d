#!/usr/bin/env python3
"""An event script that posts to a chat's incoming webhook, in the form that Slack and Mattermost take.

It posts work that has failed, long work that has finished, and all trouble with workers and devices. The webhook's URL is
a secret, so it comes from ALLOT_WEBHOOK_URL or from /etc/allot/webhook.url.
"""

from __future__ import annotations

import html
import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

URL_FILE = Path("/etc/allot/webhook.url")
LONG_RUN_MS = 10 * 60 * 1000


def is_worth_posting(event: dict[str, Any]) -> bool:
    if event["event"] != "application_ended":
        return bool(event["event"] == "application_idle")
    ran_ms = event["ended_unix_ms"] - (event["started_unix_ms"] or event["ended_unix_ms"])
    return bool(event["state"] == "failed" or (event["state"] == "finished" and ran_ms >= LONG_RUN_MS))


def about_application(event: dict[str, Any]) -> str | None:
    if not is_worth_posting(event):
        return None
    owner = f" of {event['user']}" if event["user"] else ""
    return f"{event['name']} ({event['id']}){owner}: {event['state']}, {event['reason']}"


def about_machine(event: dict[str, Any]) -> str:
    device = f", {event['resource']} {event['address']}" if "address" in event else ""
    reason = f": {event['reason']}" if "reason" in event else ""
    return f"{event['event'].replace('_', ' ')} on {event['host']}{device}{reason}"


def main() -> None:
    event = json.load(sys.stdin)
    text = about_application(event) if event["event"].startswith("application_") else about_machine(event)
    if text is None:
        return
    url = os.environ.get("ALLOT_WEBHOOK_URL") or URL_FILE.read_text().strip()
    # A name is a user's own text, and must not become a link or call a whole channel.
    body = json.dumps({"text": html.escape(text, quote=False).replace("@", "@\u200b")}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    urllib.request.urlopen(request, timeout=10).close()


if __name__ == "__main__":
    main()

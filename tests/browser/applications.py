"""An application's page, and the lists of applications and tasks."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from chromium import browser, expect, find, script, texts, wait_until, words
from selenium.webdriver.common.keys import Keys
from site_under_test import allot, finish, follow, new_token, run, show, sign_in, start, type_in, until, visit


def column(name, within="main"):
    return texts(f'{within} td[data-column="{name}"]')


def shows_each_stage():
    allot("submit", str(Path(__file__).parents[2] / "docs/examples/pipeline.toml"))
    visit("/apps/0", "#stages")
    prepare, infer, merge, _ = (" ".join(text.split()) for text in texts(".stage"))
    assert "mkdir -p" in prepare and "On node1" in prepare, prepare
    assert "After prepare" in infer and "awk" in infer, infer
    assert "total" in merge and all(name in words("#executors") for name in ["prepare", "infer", "merge"])
    script("document.querySelectorAll('.stage')[1].querySelector('a[href*=logs\\\\?stage].button').click()")
    expect("#tasks", "task 0 of infer", "shard 0 scores")
    assert "of merge" not in words("#tasks")


def shows_the_cards_that_tasks_used():
    gather = "touch {task}; until [ -e 0 -a -e 1 ]; do sleep 0.05; done"
    app = start(f"{gather}; [ {{task}} = 0 ] || {until('go')}", "--array", "0-1", "--gpus", "1")
    visit(f"/apps/{app}", "#progress", "1 of 2 finished")
    wait_until(lambda: "," not in column("Holds", "#executors")[0].removesuffix(", 1 core"))
    Path("go").touch()
    expect("#executors", "its tasks used gpu 0,1")


def lists_all_tasks_in_order():
    app = start(f"[ {{task}} -ge 133 ] || exit 3; {until('never')}", "--array", "0-156")
    visit(f"/apps/{app}", "#progress", "24 running, 133 failed")
    expect("#failures h2", "133, of which these 20 came first")
    assert [len(texts(f".task-grid .{state}")) for state in ["failed", "running"]] == [133, 24]
    follow("List the 133 failed")
    expect(".pages", "1–100 of 133")
    assert column("Task") == [f"Task {task}" for task in range(100)]
    assert set(column("Last failure")) == {"exited with status 3"}
    follow("Next")
    wait_until(lambda: column("Task") == [f"Task {task}" for task in range(100, 133)])
    follow("24 running")
    wait_until(lambda: column("Task") == [f"Task {task}" for task in range(133, 157)])


def says_why_a_gang_failed():
    fail = 'seq 3000 >&2; echo "out of memory in try $ALLOT_ATTEMPT" >&2; exit 1'
    app = finish(f"[ $RANK = 1 ] || {until('never')}; {fail}", "--gang", "2", "--retries", "1", status=1)
    visit(f"/apps/{app}", "#tail", "stderr rank 1, attempt 2", "out of memory in try 2")
    assert column("Cause") == ["rank 1: exited with status 1"] * 2
    bars = script("return [...document.querySelectorAll('#executors rect:last-child')].map(it => it.classList[0])")
    assert bars == ["stopped", "failed"] * 2 and "stopped with the gang" in column("State", "#executors")[0]


def shows_dependencies_ports_and_time_left():
    done, first = finish("true"), start(until("go"), "--name", "first", "--time-limit", "2h", "--port", "web")
    visit(f"/apps/{first}", "#facts", "Time left 1 h 59 min", "web at ")
    visit(f"/apps/{start('true', '--after', 'first', '--after-any', done)}", "#dependencies")
    assert column("State") == ["running", "finished"] and column("Condition") == ["must finish", "must end"]
    Path("go").touch()
    wait_until(lambda: column("State", "#dependencies") == ["finished", "finished"])


def charts_use_beside_what_was_reserved():
    app = start(until("go"), "--gpus", "1", "--where", "gpu.model~amp")
    visit(f"/apps/{app}", '[data-key="GPU utilisation"]', "1 reserved", "0.6 used")
    expect('[data-key="GPU memory"]', "40 reserved")
    Path("go").touch()
    allot("wait", app)
    wait_until(lambda: not list(Path("pairs").glob("*/*/output.unsent")))
    os.kill(int(os.environ["WORKER_PID"]), 9)
    visit(f"/apps/{app}", '[data-key="GPU utilisation"]', "1 reserved", "0.6 used")


def lists_the_history_by_local_dates():
    zone = "Pacific/Kiritimati"
    browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": zone})
    app = finish("true", "--name", " ")
    local = datetime.fromtimestamp(show(app)["submitted_unix_ms"] // 1000, UTC) + timedelta(hours=14)
    visit("/apps", "#list")
    assert column("Submitted") == [local.strftime("%Y-%m-%d %H:%M:%S")] and column("Ended") != [""]
    for days, found in (0, "1 application matches"), (-1, "No application matches"):
        day = (local + timedelta(days)).strftime("%Y-%m-%d")
        script("for (const field of document.querySelectorAll('[type=date]')) field.value = arguments[0]", day)
        follow("Search")
        wait_until(lambda day=day: day in browser.current_url)
        expect("#matches", found)
    visit("/apps", "#list")
    follow(app)
    expect("h1", app, "finished")


def keeps_the_state_menu_true():
    finish("false", status=1)
    finish("true")
    visit("/apps", "#list")
    script("window.isSamePage = true")
    find("[name=show]").send_keys(*[Keys.ARROW_DOWN] * 5)
    assert find("[name=show]").get_attribute("value") == "failed" and script("return window.isSamePage")
    follow("Search")
    wait_until(lambda: column("State") == ["failed"])
    browser.back()
    wait_until(lambda: column("State") == ["finished", "failed"])
    wait_until(lambda: find("[name=show]").get_attribute("value") == "")


def explains_the_queue():
    tokens = {user: new_token(user) for user in ["ana", "ben"]}
    allot("team", "set", "vision", "--quota", "gpu=1", "--add", "ben")
    holder = start(until("never"), "--gpus", "2", "--time-limit", "3h", "--preemptible", token=tokens["ben"])
    wait_until(lambda: show(holder)["state"] == "running")
    start("true", "--gpus", "2", "--name", "private", "--preemptible", "--time-limit", "1h", token=tokens["ben"])
    urgent = start(
        "true", "--gpus", "2", "--name", "urgent", "--preemptible", "--time-limit", "1h", token=tokens["ana"]
    )
    sign_in("ana", tokens["ana"])
    visit("/queue", "#waiting", "first in line", "behind 2, because", "in 2 h 59 min", "in 3 h 59 min")
    assert column("Application")[0].split() == ["urgent", urgent] and "private" not in words("main")
    visit("/teams", '[data-key="gpu of vision"]', "2 held", "1 quota", "1 borrowed")


def names_who_holds_idle_cards():
    app = start(until("never"), "--gpus", "4", "--name", "half-idle", token=new_token("ana"))
    visit("/queue", "#idle", "half-idle", app, "ana", "3 of 4", "gpu 1,2,3")


def finds_whole_words_first():
    for name in ["dana-run", "ana-run", "banana"]:
        finish("true", "--name", name)
    wait_until(lambda: json.loads(allot("status", "--json"))["apps"]["finished"] == 3)
    visit("/apps", "#list")
    type_in("[name=q]", "ana\n")
    expect("#matches", "1 application matches, followed by 2")
    assert [cell.split()[0] for cell in column("Application")] == ["ana-run", "banana", "dana-run"]


run(globals())

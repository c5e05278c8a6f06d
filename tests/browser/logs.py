"""The log viewer."""

import hashlib
import os
import shutil
import signal
from pathlib import Path

from chromium import browser, expect, find, press, script, texts, wait_until
from selenium.webdriver.common.keys import Keys
from site_under_test import allot, finish, follow, run, show, start, type_in, until, visit

NUMBERED = "seq -f 'line %.0f é' 400000"


def lines(pane="#stdout"):
    return script("return document.querySelector(arguments[0]).textContent", pane).splitlines()


def scroll(to, pane="#stdout"):
    script(f"const pane = document.querySelector(arguments[0]); pane.scrollTop = {to}", pane)


def visible_text(pane="#stdout"):
    """That of the line at the top of the pane, and of the last one that can be seen."""
    return script(
        """const {left, top, bottom} = document.querySelector(arguments[0]).getBoundingClientRect();
        return [top + 12, bottom - 16].map(y => {
            const {offsetNode: {textContent: text}, offset} = document.caretPositionFromPoint(left + 30, y);
            return text.slice(text.lastIndexOf("\\n", offset - 1) + 1, text.indexOf("\\n", offset));
        })""",
        pane,
    )


def follows_and_holds_still():
    app = start(f"seq 30000; {until('a')}; seq 30001 30500; {until('b')}; seq 30501 31000; echo b >&2; {until('c')}")
    visit(f"/apps/{app}/logs", "#stdout", "30000")
    Path("a").touch()
    wait_until(lambda: visible_text()[1] == "30500")
    scroll("pane.scrollTop - 2000")
    expect(".position", "not following")
    before = visible_text()[0]
    Path("b").touch()
    expect("#stderr", "b")
    assert visible_text()[0] == before and "31000" not in lines()
    press(Keys.END)
    wait_until(lambda: visible_text()[1] == "31000")


def keeps_a_scroll_that_comes_with_an_answer():
    app = start(f"seq 30000; {until('never')}")
    visit(f"/apps/{app}/logs", "#stdout", "30000")
    # Between the answer and its use, so that the page has had no scroll event yet.
    script(
        """const read = Response.prototype.json;
        Response.prototype.json = async function () {
            const excerpt = await read.call(this);
            if (excerpt.length > 1000) {
                Response.prototype.json = read;
                document.querySelector("#stdout").scrollTop -= 2000;
            }
            return excerpt;
        }"""
    )
    expect(".position", "not following")


def pages_back():
    visit(f"/apps/{finish(NUMBERED)}/logs", "#stdout", "line 400000 é")
    assert visible_text()[1] == "line 400000 é" and len(lines()) < 5000
    while int((first := lines()[0]).split()[1]) > 365000:
        scroll(0)
        wait_until(lambda: lines()[0] != first)
    # The far end has been dropped, and comes back without a gap or a repeat.
    assert lines()[-1] != "line 400000 é" and len(lines()) <= 21000
    for _ in range(2):
        numbers = [int(line.split()[1]) for line in lines()]
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        scroll("pane.scrollHeight")
        wait_until(lambda last=numbers[-1]: int(lines()[-1].split()[1]) > last)
    follow("Beginning")
    wait_until(lambda: visible_text()[0] == "line 1 é")


def searches():
    visit(f"/apps/{finish(NUMBERED)}/logs", "#stdout", "line 400000")
    type_in("[name=q]", "LINE 12345\n")
    expect(".matches", "11 matching lines", "line 123459 é")
    follow("line 123450 é")
    expect("#stdout mark", "line 12345")
    wait_until(lambda: "line 123449 é" in lines())
    assert "line 123450 é" in visible_text() or visible_text()[0] < "line 123450 é" < visible_text()[1]


def downloads():
    folder = Path("downloads").absolute()
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
    app = finish(f"{NUMBERED} | tee expected; echo other >&2")
    visit(f"/apps/{app}/logs", "#stdout", "line 400000")
    follow("Download")
    saved = folder / f"{app}-executor0-stdout.log"
    wait_until(saved.exists)
    assert hashlib.sha256(saved.read_bytes()).digest() == hashlib.sha256(Path("expected").read_bytes()).digest()


def draws_as_a_terminal():
    Path("bars.py").write_text(
        r"""
import os, sys, time
write = sys.stderr.write
write("\x1b[31mwarning\x1b(B\x1b[m \x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b\\\n")
def draw(step):
    write(f"\repoch {step // 100} {'█' * 20}\n\rstep {step} {'█' * 20}\x1b[A")
for step in range(20000):
    draw(step)
sys.stderr.flush()
while not os.path.exists("go"):
    time.sleep(0.05)
for step in range(20000, 20010):
    draw(step)
    sys.stderr.flush()
    time.sleep(0.1)
"""
    )
    visit(f"/apps/{start('python3 bars.py')}/logs", "#stderr", "step 19999", "warning")
    Path("go").touch()
    expect("#stderr", "step 20009")
    assert lines("#stderr") == ["warning link", f"epoch 200 {'█' * 20}", f"step 20009 {'█' * 20}"], lines("#stderr")
    red, green, _ = map(int, find("#stderr span").value_of_css_property("color")[5:].split(",")[:3])
    assert red > 1.5 * green


def opens_any_task_and_attempt():
    command = 'echo "task {task} try $ALLOT_ATTEMPT"; [ {task} != 99 ] || [ $ALLOT_ATTEMPT = 2 ] || exit 7'
    visit(f"/apps/{finish(command, '--array', '0-199', '--retries', '1')}", "#stages")
    type_in("[name=task]", "99\n")
    expect("#output", "task 99 try 2")
    expect("#whose", "task 99, attempt 2 on node")
    expect("#attempts", "attempt 1: exited with status 7")
    find("#attempts a").click()
    expect("#output", "task 99 try 1")
    assert lines("#output") == ["task 99 try 1"]


def opens_a_running_task_at_its_end():
    app = start(f"seq -f '{{task}} %.0f' 600000; touch {{task}}; {until('go')}; echo {{task}} later", "--array", "1-2")
    wait_until(lambda: Path("1").exists() and Path("2").exists() and show(app)["tasks"]["running"] == 2)
    visit(f"/apps/{app}/logs?task=2", "#output", "2 600000")
    first = lines("#output")[0]
    scroll(0, "#output")
    wait_until(lambda: lines("#output")[0] != first)
    press(Keys.END)
    Path("go").touch()
    wait_until(lambda: visible_text("#output")[1] == "2 later")
    assert {line.split()[0] for line in lines("#output")} == {"2"}


def searches_every_executor_of_a_job():
    command = "echo score {task}; touch {task}; until [ -e 1 -a -e 2 ]; do sleep 0.05; done"
    app = start(command, "--array", "1-2", "--cpus", "2")
    allot("wait", app)
    assert len(show(app)["executors"]) > 1
    visit(f"/apps/{app}/logs", "#tasks", "score 1", "score 2")
    type_in("[name=q]", "score\n")
    expect("#tasks", "task 1: score 1", "task 2: score 2")


def leads_from_a_failed_attempt_to_the_next():
    app = start(f"[ -e failed ] || {{ touch failed; echo FATAL >&2; exit 3; }}; echo up; {until('never')}", "--restart")
    visit(f"/apps/{app}", "#tail", "up")
    expect("#failed-tail", "FATAL", "attempt 1")
    find("#failed-tail a").click()
    follow("Go on to attempt 2")
    expect("#stdout", "up")


def opens_any_rank():
    app = finish('echo "rank $RANK"; touch $RANK; until [ -e 0 -a -e 1 ]; do sleep 0.05; done', "--gang", "2")
    visit(f"/apps/{app}/logs", "#stdout", "rank 0")
    type_in("[name=rank]", "1\n")
    expect("#stdout", "rank 1")


def names_the_output_file():
    visit(f"/apps/{finish('echo x', '--output', 'train.log')}/logs", "#elsewhere", "train.log", "node")
    visit(f"/apps/{finish('echo x', '--array', '3', '--output', 'o{task}')}/logs?task=3", "#elsewhere", "o3")


def shows_what_becomes_of_the_work():
    app = start(f"echo up; {until('never')}", "--hold", "--name", "trainer")
    visit(f"/apps/{app}/logs", "#state", "It has no output", "held")
    allot("release", app)
    expect("#stdout", "up")
    expect("h1", "trainer", "running", "attempt 1 on node")
    allot("kill", app)
    expect("#live", "trainer killed", "ended: killed")
    expect(".position", "ended")


def falls_back_to_the_history():
    command, array = finish("echo kept"), finish("echo kept {task}; [ {task} = 1 ]", "--array", "1-2", status=1)
    wait_until(lambda: not list(Path("node1").glob("*/*/output.unsent")))
    os.kill(int(os.environ["WORKER_PID"]), signal.SIGKILL)
    shutil.rmtree("node1", ignore_errors=True)
    visit(f"/apps/{command}/logs", ".log", "kept", "from the history")
    visit(f"/apps/{array}/logs?task=2", "main", "kept 2", "from the history", "exited with status 1")
    visit(f"/apps/{array}/logs?task=1", "main", "the history keeps only that of failed attempts")
    assert "wrote no output" not in texts("main")[0]


run(globals())

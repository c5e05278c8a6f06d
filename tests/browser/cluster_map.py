"""The map, a worker's page, and what every page does when the master is away."""

import json
import os
import signal
from pathlib import Path

from chromium import browser, emulate, expect, expect_gone, find, script, texts, wait_until, words
from site_under_test import MASTER_PID, allot, follow, new_token, run, sign_in, start, type_in, until, visit

NOTICE = "#stale:not([hidden])"


def hosts():
    return texts(".map h3 a")


def is_in_window(selector):
    box = script("return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()", selector)
    return 0 <= box["top"] < script("return innerHeight")


def says_its_age_while_the_master_is_stopped():
    start(until("go"), "--gpus", "1")
    visit("/", ".map .tile.full")
    os.kill(MASTER_PID, signal.SIGSTOP)
    try:
        expect(NOTICE, "the master has not answered yet", " s ago")
    finally:
        os.kill(MASTER_PID, signal.SIGCONT)
    expect_gone(NOTICE)
    Path("go").touch()
    expect_gone(".map .tile.full")
    # One slow answer has not slowed the refreshes so much that the page grew old again.
    assert texts(NOTICE) == []


def says_its_age_while_paused():
    emulate(360)
    visit("/", ".map")
    follow("Pause")
    script("scrollTo(0, 9999)")
    os.kill(MASTER_PID, signal.SIGKILL)
    expect(NOTICE, "paused", " s ago")
    assert script("return scrollY") > 0 and is_in_window(NOTICE)
    wait_until(lambda: "grayscale" in find(".tile.free").value_of_css_property("filter"))


def finds_whole_words_first():
    visit("/?show=free", ".map")
    assert hosts() == ["node2", "node10"]
    type_in("[name=q]", "l4\n")
    expect("#matches", "1 worker matches, followed by 1")
    assert hosts() == ["node10", "node2"]


def names_the_models_of_a_mixed_worker():
    visit("/?q=node2", ".map")
    assert texts(".resource") == ["gpu · A100", "gpu · L40S"]
    assert [len(text.split("free")) - 1 for text in texts(".tiles")] == [1, 2]


def keeps_the_focus_on_its_worker():
    visit("/?show=free", ".map", "node2")
    script("document.querySelectorAll('.map h3 a')[1].focus()")
    allot("cordon", "node2")
    wait_until(lambda: hosts() == ["node10"])
    assert browser.switch_to.active_element.text == "node10"
    allot("uncordon", "node2")
    wait_until(lambda: hosts() == ["node2", "node10"])
    assert browser.switch_to.active_element.text == "node10"


def has_the_totals_of_status():
    os.kill(int(os.environ["WORKER_PID"]), signal.SIGKILL)
    visit("/", "#totals", "1 disconnected")
    resources = json.loads(allot("status", "--json"))["resources"]
    expect("#summary", f"of {resources['gpu']['total']:g} gpu free", "3 more on workers that are not connected")
    expect("#totals", f"0 of {resources['licence']['total']:g} licence held")


def shows_results_first_on_a_phone():
    emulate(360)
    visit("/", ".map")
    assert is_in_window("#summary")
    type_in("[name=q]", "node10\n")
    expect("#matches", "1 worker matches")
    assert is_in_window(".map article") and texts("#summary") == []


def says_that_others_work_is_there():
    start(until("never"), "--cpus", "16", "--name", "private", token=new_token("colleague"))
    sign_in("ana", new_token("ana"))
    visit("/workers/node1", "#executors", "Other users have 1 executor here", "16 cores")
    assert "None" not in words("#executors") and "private" not in words("main")


def compares_like_with_like():
    start(until("never"), "--gpus", "1", "--where", "gpu.model~amp")
    start(until("never"), "--gpus", "2", "--where", "host=silent")
    visit(
        "/", "#summary", "3 allocated", "Only 4 of 6 report their load. Of those, 1 are allocated and 0.6 really used"
    )


def offers_a_way_on_from_an_error():
    visit("/apps/0", "#problem", "there is no application")
    assert find("#sign-out").is_displayed()
    start("true", "--name", "arrived")
    follow("Try again")
    expect("h1", "arrived")


def signs_out_without_the_master():
    visit("/", ".map")
    os.kill(MASTER_PID, signal.SIGKILL)
    find("#sign-out").click()
    expect("h1", "Signed out")
    assert texts(".map") == [] and script("return localStorage.length") == 0


run(globals())

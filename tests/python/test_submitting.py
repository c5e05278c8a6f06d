"""Every kind of work, and the keywords that describe it."""

import datetime
import json
import re
import signal
import subprocess
from pathlib import Path

import allot
import pytest
from allot import _options
from daemons import EXAMPLES, SLEEP, python


def output(cluster, command, **options):
    return cluster.run(command, **options).wait(check=True).logs().stdout


def test_a_command_returns_at_once_and_then_has_its_status_and_output(cluster):
    app = cluster.run(["sh", "-c", "echo out; echo err >&2; exit 3"], hold=True)
    assert (app.state, app.exit_code) == ("waiting", None)
    app.release()
    app.wait()
    assert (app.state, app.exit_code, app.logs().stdout, app.logs().stderr) == ("failed", 3, "out\n", "err\n")


@pytest.mark.parametrize(("gpus", "share"), [(0.5, 0.5), (1 / 3, 1 / 3), ("1/4", 0.25), (1, 1), (1.0, 1)])
def test_gpus_are_a_number_or_text(cluster, gpus, share):
    resources = json.loads(output(cluster, ["printenv", "ALLOT_RESOURCES"], gpus=gpus, resource={"fpga": 1}))
    assert (resources["gpu"]["share"], resources["fpga"]["addresses"]) == (pytest.approx(share, abs=1e-3), ["0"])


def test_words_and_variables_reach_the_command_as_they_are(cluster):
    word = "-- a 'b' $c\n\udcff"
    app = cluster.run(["sh", "-c", 'printf %s "$0$X"', word], env={"X": "--x=é"}, name="-n").wait(check=True)
    assert app.logs().stdout_bytes == b"-- a 'b' $c\n\xff" + "--x=é".encode()


@pytest.mark.parametrize("limit", [90, 90.0, "1m 30s", datetime.timedelta(seconds=90)])
def test_a_time_is_seconds_or_text_or_a_timedelta(cluster, limit):
    app = cluster.run(SLEEP, time_limit=limit, grace=0, signal=signal.SIGUSR1, hold=True)
    assert app.show()["time_limit_ms"] == 90_000


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"array": range(2, 9, 3)}, ["2", "5", "8"]),
        ({"array": [7, 1]}, ["1", "7"]),
        ({"array": "1-2"}, ["1", "2"]),
        ({"gang": 2}, ["0", "1"]),
    ],
)
def test_arrays_and_gangs_run_each_of_their_tasks(cluster, options, expected):
    assert sorted(output(cluster, ["printenv", "ALLOT_TASK_ID"], **options).split()) == expected


def test_lines_come_from_a_list(cluster):
    printed = output(cluster, ["echo", "{entry}"], each_line=["a b", Path("c")])
    assert sorted(printed.splitlines()) == ["a b", "c"]


def test_rows_come_from_dicts(cluster):
    printed = output(cluster, ["echo", "{rate}/{name}"], each_row=[{"rate": 0.1, "name": 'a,"b"'}])
    assert printed == '0.1/a,"b"\n'


def test_a_job_is_a_file(cluster):
    assert "total" in cluster.submit(EXAMPLES / "pipeline.toml").wait(check=True).logs().stdout


def test_a_job_is_a_dict(cluster):
    stages = [
        {"name": "a", "command": ["touch", "made"]},
        {"name": "b", "after": ["a"], "command": ["ls", Path("made")]},
    ]
    assert cluster.submit({"stage": stages}).wait(check=True).logs(stage="b").stdout == "made\n"


def test_a_jobs_stages_take_ranges_and_lists(cluster):
    stages = [
        {"name": "a", "tasks": range(2, 4), "command": ["echo", "{task}"]},
        {"name": "b", "each_line": ["x"], "command": ["echo", "{entry}"]},
    ]
    assert sorted(cluster.submit({"stage": stages}).wait(check=True).logs().stdout.split()) == ["2", "3", "x"]


def test_work_follows_an_application_that_it_is_given(cluster):
    first = cluster.run(["true"], hold=True)
    assert cluster.run(["true"], after=first).show()["waits_for"] == [first.id]


def test_a_snapshot_is_sent_and_its_results_are_fetched(cluster):
    Path("project").mkdir()
    Path("project/in").write_text("data")
    cluster.run(["cp", "in", "out"], snapshot="project").wait(check=True).cp("out", "fetched")
    assert (Path("fetched").read_text(), Path("project/out").exists()) == ("data", False)


def test_a_rerun_changes_what_it_is_given(cluster):
    failed = cluster.run(["printenv", "FIXED"]).wait()
    assert failed.rerun(env={"FIXED": "yes"}).wait(check=True).logs().stdout == "yes\n"


def test_a_refusal_has_the_masters_reason(cluster):
    with pytest.raises(allot.Refused, match="3 gpu"):
        cluster.run(["true"], gpus=3)


@pytest.mark.parametrize(
    ("command", "options", "error", "text"),
    [
        ("python train.py", {}, TypeError, "list of words"),
        ([], {}, allot.BadRequest, "command is empty"),
        (["a\0"], {}, allot.BadRequest, "NUL"),
        (["echo", None], {}, TypeError, "None was given"),
        (["true"], {"preemptible": "no"}, TypeError, "True or False"),
        (["true"], {"each_line": []}, allot.BadRequest, "^each_line has no lines"),
        (["true"], {"gpu": 1}, TypeError, "did you mean 'gpus'"),
        (["true"], {"gpus": -1}, allot.BadRequest, "--gpus"),
        (["true"], {"memory": 8}, TypeError, "needs a unit"),
        (["true"], {"time_limit": "soon"}, allot.BadRequest, "such as 90s"),
        (["true"], {"time_limit": float("inf")}, allot.BadRequest, "length of time"),
        (["true"], {"array": 10}, TypeError, r"range\(10\)"),
        (["true"], {"array": []}, allot.BadRequest, "no task"),
        (["true"], {"array": "1-2", "gang": 2}, allot.BadRequest, "cannot be used with"),
        (["true"], {"each_line": ["a\nb"]}, allot.BadRequest, "more than a line"),
        (["true"], {"each_row": [{"a": 1}, {"b": 1}]}, allot.BadRequest, "row 2"),
        (["true"], {"env": {"A=B": "c"}}, allot.BadRequest, "name without ="),
        (["true"], {"env": {"CUDA_VISIBLE_DEVICES": "0"}}, allot.BadRequest, "Allot's to set"),
    ],
)
def test_bad_input_is_named_and_nothing_is_submitted(cluster, command, options, error, text):
    with pytest.raises(error, match=text):
        cluster.run(command, **options)
    assert cluster.apps() == []


def test_a_warning_points_at_the_callers_line(cluster):
    with pytest.warns(allot.AllotWarning, match="in seconds") as caught:
        cluster.run(["true"], time_limit="90")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("command", "keywords", "left_out"),
    [
        ("run", _options.RunOptions, {"local", "fake"}),
        ("submit", _options.SubmitOptions, {"local", "fake"}),
        ("rerun", _options.RerunOptions, {"conf"}),
    ],
)
def test_every_flag_of_the_command_line_is_a_keyword(command, keywords, left_out):
    text = subprocess.run(["allot", command, "--help"], capture_output=True, text=True, check=True).stdout
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ {2,6}(?:-\w, )?--([\w-]+)", text, re.MULTILINE)}
    assert flags - {"detach", "tag", "help", "master", "properties_file"} - left_out == set(keywords.__annotations__)


def test_the_sweep_example_reports_each_run(cluster):
    printed = python(EXAMPLES / "sweep.py").stdout
    assert sorted(printed.splitlines()) == ["lr-0.01 has the loss 0.0", "lr-0.1 has the loss 0.09"]

"""Finding, changing and entering work, and administering the cluster."""

import datetime
import signal
import sys
import typing
import urllib.request

import allot
import pytest
from allot import types
from daemons import SLEEP, gpus_in_use, started, wait_for


def test_kill_returns_once_the_devices_are_free(cluster):
    started(cluster, gpus=2).kill(reason="enough")
    assert gpus_in_use(cluster) == 0


def test_one_task_is_killed_and_the_others_go_on(cluster):
    app = cluster.run(["true"], array=range(4), hold=True)
    app.kill(task=2)
    app.release()
    assert (app.wait().show()["tasks"]["finished"], app.show()["stages"][0]["killed_tasks"]) == (3, "2")


def test_a_selection_changes_only_what_matches(cluster):
    sweep, other = [cluster.run(SLEEP, name="sweep") for _ in range(3)], cluster.run(SLEEP)
    assert cluster.kill(name="sweep")["changed"] == 3
    assert (cluster.apps(state="killed"), [entry["id"] for entry in cluster.ps(mine=True)]) == (sweep, [other.id])


@pytest.mark.parametrize(
    ("apps", "selection"),
    [([], {}), ([[]], {"mine": True}), ([], {"mine": True, "state": []}), ([], {"mine": True, "name": None})],
)
def test_an_empty_selection_does_not_stand_for_everything(cluster, apps, selection):
    app = cluster.run(SLEEP)
    with pytest.raises(allot.BadRequest):
        cluster.kill(*apps, **selection)
    assert app.exit_code is None


def test_the_latest_applications_are_listed_since_a_moment(cluster):
    apps = cluster.wait([cluster.run(["true"]) for _ in range(3)])
    now = datetime.datetime.now(datetime.timezone.utc)
    assert cluster.apps(since=datetime.timedelta(hours=1), limit=2) == apps[1:]
    assert cluster.apps(since=now + datetime.timedelta(hours=1)) == []


def test_an_update_extends_a_time_limit(cluster):
    app = cluster.run(SLEEP, time_limit="1h")
    app.update(time_limit="+30min", priority=-2)
    assert (app.show()["time_limit_ms"], app.show()["priority"]) == (5_400_000, -2)


def test_a_held_application_that_is_requeued_waits(cluster):
    app = started(cluster)
    app.hold()
    app.requeue()
    wait_for(lambda: app.state == "waiting")
    assert "held" in app.why()


def test_a_signal_reaches_the_main_process(cluster):
    app = started(cluster, "trap 'exit 9' USR1")
    app.signal(signal.SIGUSR1)
    assert app.wait().exit_code == 9


def test_a_change_that_cannot_be_made_has_the_masters_reason(cluster):
    with pytest.raises(allot.Refused, match="ended"):
        cluster.run(["true"]).wait().hold()


def test_exec_has_the_works_devices_and_takes_input(cluster):
    ended = started(cluster, gpus=2).exec(
        ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; wc -c; exit 5"], input=bytes(3 << 20)
    )
    assert (ended.returncode, ended.stdout.split()) == (5, [b"0,1", b"3145728"])


def test_a_port_is_reached_through_the_master(cluster, folder):
    (folder / "page").write_text("hello")
    app = cluster.run([sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "{port.web}"], port="web")
    with app.forward() as local:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://{local.host}:{local.port}/page").read() == b"hello"


def test_a_cordoned_device_gets_no_work_until_it_is_uncordoned(cluster):
    worker = cluster.workers()[0]["id"]
    cluster.cordon(worker, "gpu:1", reason="fan")
    app = cluster.run(["true"], gpus=2)
    assert app.state == "waiting"
    cluster.uncordon(worker, "gpu:1")
    assert app.wait().state == "finished"


def test_a_drained_worker_that_has_stopped_is_forgotten(daemons):
    cluster = daemons.cluster
    worker = cluster.drain(cluster.workers()[0]["id"])
    daemons.crash(daemons.worker)
    wait_for(lambda: not cluster.workers()[0]["connected"])
    cluster.forget(worker["id"])
    assert (worker["state"], cluster.workers()) == ("draining", [])
    daemons.start_worker()


def test_a_new_user_works_in_a_team_until_their_token_is_revoked(cluster):
    cluster.set_team("vision", quota={"gpu": 1})
    theirs = allot.connect(token=cluster.create_token("ana", team="vision", expires=3600)["token"])
    assert theirs.run(SLEEP, hold=True).show()["team"] == "vision"
    cluster.revoke_token("ana")
    with pytest.raises(allot.Denied):
        theirs.status()


def test_a_master_that_is_not_there_is_named(daemons):
    daemons.crash(daemons.master)
    with pytest.raises(allot.Unreachable, match=daemons.address):
        allot.connect()
    daemons.start_master()


def check_keys(value, kind):
    """The value has just the keys that its type declares, and so has all within it."""
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        optional = {
            key for key, hint in kind.__annotations__.items() if "NotRequired" in str(hint) or not kind.__total__
        }
        assert hints.keys() - optional <= value.keys() <= hints.keys(), kind
        for key, within in value.items():
            check_keys(within, hints[key])
    elif typing.get_origin(kind) is list:
        for item in value:
            check_keys(item, typing.get_args(kind)[0])


@pytest.mark.skipif(sys.version_info < (3, 10), reason="*** SKIPPED: Python 3.9 cannot evaluate the annotations ***")
def test_the_types_have_the_keys_that_the_answers_have(cluster):
    failed = cluster.run(["false"], array=[1], gpus=0.5).wait()
    running = started(cluster, gpus=0.5, port="web")
    answers = [
        ([failed.show(), running.show(), started(cluster, array=[1]).show()], list[types.ApplicationInfo]),
        (cluster.hold(running), types.Changed),
        (cluster.ps(), list[types.QueueEntry]),
        (cluster.status(), types.Status),
        (cluster.workers(), list[types.Worker]),
        (cluster.devices(), list[types.Device]),
        (cluster.usage(), types.Usage),
        ([cluster.set_team("a"), *cluster.teams(), cluster.remove_team("a")], list[types.Team]),
        ([cluster.create_token("ana"), *cluster.tokens()], list[types.Token]),
    ]
    for answer, kind in answers:
        assert answer
        check_keys(answer, kind)

"""Sets what the tasks wrote down against what the cluster says."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from faults import LONGEST_FAULT
from load import Load
from machines import Site


@dataclass
class Record:
    event: str
    executor: str
    machine: str
    time: float


def read_records() -> dict[str, dict[int, list[Record]]]:
    """By application and task."""
    records: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for line in Path("records").read_text().splitlines():
        event, app, task, executor, machine, time = line.split()
        records[app][int(task)].append(Record(event, executor, machine, float(time)))
    return records


def events() -> Counter[str]:
    return Counter(line.split()[0] for line in Path("records").read_text().splitlines())


def losses(site: Site) -> list[tuple[str, float]]:
    """The machine and the time, whenever a master counted a worker as lost."""
    machines, logs = {it.name: it.namespace for it in site.workers}, "".join(it.log.read_text() for it in site.masters)
    found = re.findall(r"(\S+)Z +WARN worker (\w+)-\w+ is lost", logs)
    return [(machines[name], datetime.fromisoformat(f"{time}+00:00").timestamp()) for time, name in found]


def excused(records: dict[int, list[Record]], ended: float, lost: list[tuple[str, float]]) -> set[str]:
    """One application's executors whose worker was lost in their time. One may start as late as a fault lasts."""
    every = [record for happened in records.values() for record in happened]
    return {
        it.executor
        for it in every
        if any(machine == it.machine and it.time - LONGEST_FAULT < time <= ended + 1 for machine, time in lost)
    }


def check_tasks(site: Site, load: Load, killed_executors: set[str]) -> Iterator[str]:
    records, shown, lost = read_records(), {app["id"]: app for app in site.query("apps")}, losses(site)
    names = Counter(app["name"] for app in shown.values())
    yield from (f"the submission {name} became {count} applications" for name, count in names.items() if count > 1)
    for app, tasks in records.items():
        for task, happened in tasks.items():
            if any(it.event == "oversold" for it in happened):
                yield f"task {task} of {app} was given a card that was in use"
    for app, submission in load.acknowledged.items():
        tasks, counts = records[app], shown[app]["tasks"]
        succeeded = sum(any(it.event == "success" for it in happened) for happened in tasks.values())
        if counts["finished"] > succeeded:
            yield f"{app} counts {counts['finished']} tasks as finished, and only {succeeded} did"
        if submission.may_be_killed:
            continue
        if counts["finished"] + counts["failed"] != submission.tasks:
            yield f"{app} has {counts} for its {submission.tasks} tasks"
        touched = {key for key in killed_executors if key.split("_")[1] == app}
        expected = sum(task % 13 != 12 for task in range(submission.tasks))
        if submission.on_worker_lost != "fail" and not touched and counts["finished"] != expected:
            yield f"{app} has {counts}, and {expected} should have finished"
        if submission.on_worker_lost != "wait":
            touched |= excused(tasks, shown[app]["ended_unix_ms"] / 1000, lost)
        for task, happened in tasks.items():
            untouched = Counter(it.event for it in happened if it.executor not in touched)
            if untouched["start"] > 1 or untouched["start"] != untouched["success"] + untouched["failure"]:
                yield f"task {task} of {app} was stopped or repeated for no cause: {happened}"


def check_witnesses(load: Load) -> Iterator[str]:
    for app, client in load.witnesses.items():
        status, lines = client.wait(120), int(Path(f"lines.{app}").read_text())
        if status != 0 or Path(f"seen.{app}").read_text().split() != [str(line + 1) for line in range(lines)]:
            yield f"the client of {app} did not show its {lines} lines once each (status {status})"


def check_site(site: Site) -> Iterator[str]:
    epochs = Counter(epoch for epoch, _ in site.terms())
    yield from (f"{count} masters led in epoch {epoch}" for epoch, count in epochs.items() if count > 1)
    for node in site.nodes():
        if node.daemon is None or node.daemon.poll() is not None:
            yield f"{node.name} ended by itself"
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command = (process / "cmdline").read_bytes()
        except OSError:
            continue
        if b"task.sh" in command or command.startswith(b"/bin/sleep"):
            yield f"every card is free, and process {process.name} of a task is left"

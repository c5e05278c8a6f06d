"""Sets what the tasks wrote down against what the cluster says."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from load import Load
from machines import Site


@dataclass
class Record:
    event: str
    executor: str
    machine: str


def read_records() -> dict[str, dict[int, list[Record]]]:
    """By application and task."""
    records: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for line in Path("records").read_text().splitlines():
        event, app, task, executor, machine = line.split()
        records[app][int(task)].append(Record(event, executor, machine))
    return records


def events() -> Counter[str]:
    return Counter(line.split()[0] for line in Path("records").read_text().splitlines())


def losses(site: Site) -> list[str]:
    """A worker's name for each time that a master counted it as lost."""
    return [name for node in site.masters for name in re.findall(r"worker (\w+)-\w+ is lost", node.log.read_text())]


def check_tasks(site: Site, load: Load, killed_executors: set[str]) -> Iterator[str]:
    records, shown = read_records(), {app["id"]: app for app in site.query("apps")}
    lost_machines = {node.namespace for node in site.workers if node.name in losses(site)}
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
        lost_an_executor = any(key.split("_")[1] == app for key in killed_executors)
        expected = sum(task % 13 != 12 for task in range(submission.tasks))
        if submission.on_worker_lost != "fail" and not lost_an_executor and counts["finished"] != expected:
            yield f"{app} has {counts}, and {expected} should have finished"
        for task, happened in tasks.items():
            excusable = lost_machines if submission.on_worker_lost != "wait" else set()
            untouched = Counter(
                it.event for it in happened if it.executor not in killed_executors and it.machine not in excusable
            )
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

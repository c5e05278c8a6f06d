"""Times allot.Executor beside Ray and Dask. Each measurement runs in a new Python, and they take turns.

Every system gets one single-threaded process for each core, and its default settings otherwise.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

CORES = len(os.sched_getaffinity(0))
IN_TURN = 200


class Client(NamedTuple):
    submit: Callable[[int], Any]
    gather: Callable[[list[Any]], list[int]]
    # The system's own way to run a function on many items.
    map: Callable[[range], list[int]]


def empty(number: int) -> int:
    return number


@contextlib.contextmanager
def allot_cluster() -> Iterator[str]:
    import allot

    with allot.local(cores=CORES) as cluster:
        yield cluster.master


@contextlib.contextmanager
def allot_client(address: str) -> Iterator[Client]:
    import allot

    with allot.Executor(CORES, cluster=allot.connect(address)) as pool:
        yield Client(
            submit=lambda number: pool.submit(empty, number),
            gather=lambda futures: [future.result() for future in futures],
            map=lambda numbers: list(pool.map(empty, numbers)),
        )


@contextlib.contextmanager
def ray_cluster() -> Iterator[str]:
    import ray

    with tempfile.TemporaryDirectory() as folder:
        context = ray.init(address="local", num_cpus=CORES, include_dashboard=False, _temp_dir=folder)
        try:
            yield context.address_info["gcs_address"]
        finally:
            ray.shutdown()


@contextlib.contextmanager
def ray_client(address: str) -> Iterator[Client]:
    import ray

    ray.init(address=address, ignore_reinit_error=True)
    remote = ray.remote(empty)
    yield Client(
        submit=remote.remote, gather=ray.get, map=lambda numbers: ray.get([remote.remote(it) for it in numbers])
    )


@contextlib.contextmanager
def dask_cluster() -> Iterator[str]:
    from distributed import LocalCluster

    with LocalCluster(n_workers=CORES, threads_per_worker=1, dashboard_address=None) as cluster:
        yield cluster.scheduler_address


@contextlib.contextmanager
def dask_client(address: str) -> Iterator[Client]:
    import distributed

    with distributed.Client(address) as client:
        yield Client(
            submit=lambda number: client.submit(empty, number, pure=False),
            gather=client.gather,
            map=lambda numbers: client.gather(client.map(empty, numbers, pure=False)),
        )


SYSTEMS = {
    "Allot": (allot_cluster, allot_client),
    "Ray": (ray_cluster, ray_client),
    "Dask": (dask_cluster, dask_client),
}


def seconds_for(work: Callable[[], list[int]], count: int) -> float:
    began = time.perf_counter()
    results = work()
    seconds = time.perf_counter() - began
    if results != list(range(count)):
        raise SystemExit("the results are wrong")
    return seconds


def first_result(client: Client, began: float) -> float:
    seconds_for(lambda: client.gather([client.submit(0)]), 1)
    return time.time() - began


def run_again(system: str, *arguments: str) -> dict[str, float]:
    """Measures in a new Python, whose start and imports count."""
    command = [sys.executable, __file__, "--system", system, "--began", str(time.time()), *arguments]
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, check=True).stdout
    times: dict[str, float] = json.loads(printed.splitlines()[-1])
    return times


def measure_joining(system: str, began: float, address: str) -> dict[str, float]:
    with SYSTEMS[system][1](address) as client:
        first = first_result(client, began)
    return {"first result of a new program, on a running cluster": first}


def measure(system: str, began: float, calls: int) -> dict[str, float]:
    start_cluster, connect = SYSTEMS[system]
    with start_cluster() as address:
        with connect(address) as client:
            times = {"first result of a new program that starts its own cluster": first_result(client, began)}
            client.map(range(100 * CORES))
            times[f"{calls} calls by map"] = seconds_for(lambda: client.map(range(calls)), calls)
            times[f"{calls} calls by submit"] = seconds_for(
                lambda: client.gather([client.submit(number) for number in range(calls)]), calls
            )
            times[f"{IN_TURN} calls, each after the last one's result"] = seconds_for(
                lambda: [client.gather([client.submit(number)])[0] for number in range(IN_TURN)], IN_TURN
            )
        return {**times, **run_again(system, "--address", address)}


def compare(rounds: int, calls: int) -> None:
    times: dict[str, dict[str, list[float]]] = {}
    for _ in range(rounds):
        for system in SYSTEMS:
            for name, seconds in run_again(system, "--calls", str(calls)).items():
                times.setdefault(name, {}).setdefault(system, []).append(seconds)
    print(f"| Seconds on {CORES} cores: median (least to most) of {rounds} | {' | '.join(SYSTEMS)} |")
    print("|---" * (len(SYSTEMS) + 1) + "|")
    for name, of_systems in times.items():
        cells = [f"{statistics.median(it):.2f} ({min(it):.2f} to {max(it):.2f})" for it in of_systems.values()]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--system", help=argparse.SUPPRESS)
    parser.add_argument("--began", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--address", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.address:
        print(json.dumps(measure_joining(given.system, given.began, given.address)))
    elif given.system:
        print(json.dumps(measure(given.system, given.began, given.calls)))
    else:
        compare(given.rounds, given.calls)


if __name__ == "__main__":
    main()

"""Runs a private cluster on this machine's GPUs, and compares what Allot says with what a CUDA program sees.

Cards that are in use are left alone.
"""

import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ALLOT = sys.argv[1]
REPORT = [sys.executable, "-B", str(Path(__file__).with_name("cuda_report.py"))]
PATIENCE_SECONDS = 60
Device = dict[str, Any]


def allot(*words: str) -> Any:
    return json.loads(subprocess.run([ALLOT, *words], check=True, stdout=subprocess.PIPE, timeout=300).stdout)


def wait_until(device: Device, what: str, is_so: Callable[[Device], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        same = (device["resource"], device["address"])
        now = next(it for it in allot("devices", "--json") if (it["resource"], it["address"]) == same)
        if is_so(now):
            print(f"gpu {device['address']} {what}")
            return
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until gpu {device['address']} {what}: {now}")
        time.sleep(0.1)


@contextmanager
def holding(command: list[str], env: dict[str, str]) -> Iterator[None]:
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, *REPORT, "hold"], env={**os.environ, **env}, stdin=pipe, stdout=pipe) as process:
        if not (process.stdout and process.stdout.readline()):
            sys.exit("the CUDA program did not start")
        yield


def check_naming(device: Device) -> None:
    address, name = device["address"], device["attributes"]["uuid"]
    for options in [[], ["--gpu-uuids"], ["--array", "0"]]:
        seen = allot("run", "--gpus", "1", "--where", f"gpu.address={address}", *options, "--", *REPORT)
        if seen != [name[4:]]:
            sys.exit(f"with the options {options}, gpu {address} should be {name}, but CUDA saw {seen}")
    print(f"gpu {address} is {name}, by index, by UUID and in an array")


def check_processes(device: Device) -> None:
    with holding([ALLOT, "run", "--gpu-memory", "1g", "--where", f"gpu.address={device['address']}", "--"], {}):
        wait_until(device, "shows its job", lambda it: it["health"] == "healthy" and len(it["processes"]) > 0)
        wait_until(device, "has memory in use", lambda it: (it["memory_used_mib"] or 0) >= 64)
    wait_until(device, "is free after its job", lambda it: it["health"] == "healthy" and it["used"] == 0)
    with holding([], {"CUDA_VISIBLE_DEVICES": device["attributes"]["uuid"]}):
        wait_until(device, "is occupied by a stranger", lambda it: it["health"] == "occupied")
    wait_until(device, "is free after the stranger", lambda it: it["health"] == "healthy")


def check() -> None:
    subprocess.run([ALLOT, "devices"], check=True)
    cards = [it for it in allot("devices", "--json") if it["attributes"].get("vendor") == "nvidia"]
    free = [it for it in cards if it["health"] == "healthy"]
    if not free:
        sys.exit("there is no free NVIDIA GPU here, so nothing was checked")
    for device in free:
        check_naming(device)
    if seen := allot("run", "--", *REPORT):
        sys.exit(f"a command that asked for no GPU saw {seen}")
    with_memory = [it for it in free if "memory_mib" in it["attributes"]]
    if with_memory:
        check_processes(with_memory[0])
    else:
        print("no card tells its memory, so shares and processes were not checked")
    print("every check passed")


def main() -> None:
    start = [ALLOT, "local", "--port", "0", "--conf", "spark.allot.worker.health.interval=200ms", *sys.argv[2:]]
    with subprocess.Popen(start, stderr=subprocess.PIPE, text=True) as cluster:
        try:
            for line in cluster.stderr or []:
                print(line, end="", file=sys.stderr)
                if found := re.search(r"listening on ([^\s,]+)", line):
                    os.environ["ALLOT_MASTER"] = found[1]
                    break
            else:
                sys.exit("the cluster did not start")
            threading.Thread(target=sys.stderr.writelines, args=[cluster.stderr], daemon=True).start()
            check()
        finally:
            cluster.terminate()
            cluster.wait()


main()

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

ALLOT, *SETTINGS = sys.argv[1:]
REPORT = [sys.executable, "-B", str(Path(__file__).with_name("cuda_report.py"))]
DDP = Path(__file__).parents[1] / "gangs/ddp.py"
PATIENCE_SECONDS = 60
Device = dict[str, Any]


def allot(*words: str) -> Any:
    return json.loads(subprocess.run([ALLOT, *words], check=True, stdout=subprocess.PIPE, timeout=300).stdout)


def wait_until(device: Device, what: str, is_so: Callable[[Device], bool]) -> Device:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        same = (device["resource"], device["address"])
        now: Device = next(it for it in allot("devices", "--json") if (it["resource"], it["address"]) == same)
        if is_so(now):
            print(f"gpu {device['address']} {what}")
            return now
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until gpu {device['address']} {what}: {now}")
        time.sleep(0.1)


@contextmanager
def holding(command: list[str], env: dict[str, str], mib: int = 64) -> Iterator[None]:
    pipe, words = subprocess.PIPE, [*command, *REPORT, "hold", str(mib)]
    with subprocess.Popen(words, env={**os.environ, **env}, stdin=pipe, stdout=pipe) as process:
        if not (process.stdout and process.stdout.readline()):
            sys.exit("the CUDA program did not start")
        yield


def on(device: Device, *options: str) -> list[str]:
    return ["run", *options, "--where", f"gpu.address={device['address']}", "--"]


def after(preamble: str) -> list[str]:
    return ["sh", "-c", f'{preamble}; exec "$@"', "sh", *REPORT]


def not_checked(what: str, why: str) -> None:
    print(f"NOT CHECKED: {what}, because {why}")


def check_machine() -> bool:
    """Returns whether work is held to its devices."""
    doctor = [ALLOT, "doctor", "--master", os.environ["ALLOT_MASTER"], *SETTINGS]
    subprocess.run(doctor, check=False)
    checks = json.loads(subprocess.run([*doctor, "--json"], check=False, stdout=subprocess.PIPE).stdout)["checks"]
    if problems := [it for it in checks if it["status"] == "problem" and it["subject"] in ("devices", "access")]:
        sys.exit(f"allot doctor finds a problem: {problems[0]['finding']}")
    return any(it["subject"] == "cgroups" and "held to its devices" in it["finding"] for it in checks)


def check_naming(device: Device) -> None:
    address, name = device["address"], device["attributes"]["uuid"]
    for options in [[], ["--gpu-uuids"], ["--array", "0"]]:
        seen = allot(*on(device, "--gpus", "1", *options), *REPORT)
        if seen != [name[4:]]:
            sys.exit(f"with the options {options}, gpu {address} should be {name}, but CUDA saw {seen}")
    print(f"gpu {address} is {name}, by index, by UUID and in an array")


def check_processes(device: Device) -> None:
    with holding([ALLOT, *on(device, "--gpu-memory", "2g")], {}):
        wait_until(device, "shows its job", lambda it: it["health"] == "healthy" and len(it["processes"]) > 0)
        wait_until(device, "has memory in use", lambda it: (it["memory_used_mib"] or 0) >= 64)
    wait_until(device, "is free after its job", lambda it: it["health"] == "healthy" and it["used"] == 0)
    with holding([], {"CUDA_VISIBLE_DEVICES": device["attributes"]["uuid"]}):
        wait_until(device, "is occupied by a stranger", lambda it: it["health"] == "occupied")
    wait_until(device, "is free after the stranger", lambda it: it["health"] == "healthy")


def check_enforcement(device: Device) -> None:
    ignoring, copying = "unset CUDA_VISIBLE_DEVICES", "export CUDA_VISIBLE_DEVICES=$ALLOT_RESOURCE_GPU"
    for options in [[], ["--array", "0"]]:
        for preamble in ignoring, copying:
            seen = allot(*on(device, "--gpus", "1", *options), *after(preamble))
            if seen != [device["attributes"]["uuid"][4:]]:
                sys.exit(f"after `{preamble}` on gpu {device['address']}, CUDA saw {seen}")
        if seen := allot("run", *options, "--", *after(ignoring)):
            sys.exit(f"after `{ignoring}`, work that asked for no GPU saw {seen}")
    print(f"a program that ignores or copies its address stays on gpu {device['address']}")


def large_processes(device: Device) -> list[dict[str, Any]]:
    """Those with 1 GiB or more, which leaves out a desktop's."""
    return [process for process in device["processes"] if (process["memory_mib"] or 0) >= 1024]


def check_shares(device: Device) -> None:
    half = [ALLOT, *on(device, "--gpus", "0.5")]
    with holding(half, {}), holding(half, {}):
        wait_until(device, "runs two halves at once", lambda it: it["used"] == 1 and it["health"] == "healthy")
    with holding([ALLOT, *on(device, "--gpu-memory", "512m")], {}, mib=1024):
        now = wait_until(device, "shows a job that takes too much", lambda it: len(large_processes(it)) > 0)
        if not (app := large_processes(now)[0]["app"]):
            not_checked("the warning for a share", "the driver's process numbers are not this container's")
            return
        is_warned = "and its share is 512 MiB"
        wait_until(
            device,
            "has its job warned that it is over its share",
            lambda _: is_warned in str(allot("show", app, "--json")),
        )


def check_gang(cards: list[Device]) -> None:
    gang = ["run", "--gang", str(len(cards)), "--gpus", "1", "--where", "gpu.mig!=true"]
    printed = subprocess.run([ALLOT, *gang, "--", *REPORT], check=True, stdout=subprocess.PIPE, timeout=300).stdout
    rows = [json.loads(line) for line in printed.splitlines()]
    if sorted(rows[0]) != sorted(it["attributes"]["uuid"][4:] for it in cards) or rows != [rows[0]] * len(cards):
        sys.exit(f"each member of a gang should see all its cards in one order, but they saw {rows}")
    print(f"each member of a gang of {len(cards)} sees all its cards")
    has_torch = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    if subprocess.run(has_torch, check=False, stderr=subprocess.DEVNULL).returncode == 0:
        subprocess.run([ALLOT, *gang, "--", sys.executable, "-B", str(DDP)], check=True, timeout=600)
    else:
        not_checked("NCCL", "this Python has no PyTorch for CUDA")


def check() -> None:
    is_enforced = check_machine()
    subprocess.run([ALLOT, "devices"], check=True)
    cards = [it for it in allot("devices", "--json") if it["attributes"].get("vendor") == "nvidia"]
    free = [it for it in cards if it["health"] == "healthy"]
    if not free:
        sys.exit("there is no free NVIDIA GPU here, so nothing was checked")
    for device in free:
        check_naming(device)
    if seen := allot("run", "--", *REPORT):
        sys.exit(f"a command that asked for no GPU saw {seen}")
    if is_enforced:
        check_enforcement(free[-1])
    else:
        not_checked("enforcement", "this worker does not enforce devices; allot doctor says why above")
    if divisible := [it for it in free if "memory_mib" in it["attributes"] and not it["attributes"].get("indivisible")]:
        check_processes(divisible[0])
        check_shares(divisible[0])
    else:
        not_checked("shares and processes", "no card can be shared by its memory")
    if whole := [it for it in free if not it["attributes"].get("mig")]:
        check_gang(whole)
    else:
        not_checked("gangs", "all cards are in MIG mode")
    # By now the worker has had a new process try the driver many times.
    for device in free:
        wait_until(device, "is still healthy", lambda it: it["health"] == "healthy")
    print("every check that was run has passed")


def main() -> None:
    often = "--conf=spark.allot.worker.health.interval=200ms"
    start = [ALLOT, "local", "--port", "0", "--cores", "1024", often, *SETTINGS]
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

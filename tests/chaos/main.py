"""Kills, pauses and partitions real masters, workers and etcd under load, and judges from the tasks' own records.

All of it runs in network and process namespaces of its own, so it reaches nothing else and leaves nothing behind.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import judge
import timings
from faults import Faults
from load import Load
from machines import Site, wait_for

SHORT_TIMEOUTS = ["spark.worker.timeout=3s", "spark.allot.master.outageGrace=4s"]


def storm(site: Site, rng: random.Random, count: int) -> list[str]:
    """Returns the promises that were broken."""
    Path("cards").mkdir()
    load = Load(site, random.Random(rng.random()))
    load.start_witness()
    load.start_witness()
    wait_for("the witnesses", lambda: all(Path(f"seen.{app}").stat().st_size for app in load.witnesses))
    load.start()
    faults = Faults(site, rng, set(load.witnesses))
    faults.run(count)
    if not load.is_alive() or len(load.acknowledged) < len(load.witnesses) + count / 10:
        return ["there was too little load to judge by"]
    load.is_over.set()
    load.join()
    Path("over").touch()
    wait_for("all work to end", lambda: load.look() == [], patience=600)
    wait_for("every card to be free", lambda: all(it["used"] == 0 for it in site.query("devices") or [{"used": 1}]))
    events, tasks = judge.events(), sum(map(len, judge.read_records().values()))
    for what, times in sorted(faults.counts.items()):
        print(f"{times:>8}  {what}")
    print(f"{len(site.terms()):>8}  terms of a leader\n{len(judge.losses(site)):>8}  workers counted as lost")
    print(
        f"{len(load.acknowledged):>8}  applications\n{tasks:>8}  tasks\n{events['start'] - tasks:>8}  tasks run again"
    )
    checks = [
        judge.check_tasks(site, load, faults.killed_executors),
        judge.check_witnesses(load),
        judge.check_site(site),
    ]
    return load.problems + [problem for check in checks for problem in check]


def inside(options: argparse.Namespace) -> int:
    rng = random.Random(options.seed)
    if options.timings:
        timings.measure(Site(options.bin, []), rng, options.timings)
        return 0
    problems = storm(Site(options.bin, SHORT_TIMEOUTS), rng, options.faults)
    print("\n".join(problems[:20]) or f"{options.faults} faults broke no promise")
    return 1 if problems else 0


def make_cgroup(name: str) -> Path | None:
    """One below this process's own, if it may make that, to hold those that the workers make."""
    mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines() if " cgroup2 " in line]
    own = [line[4:] for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::")]
    try:
        cgroup = Path(mounts[0], own[0], name)
        cgroup.mkdir()
    except (IndexError, OSError):
        return None
    return cgroup


def outside(options: argparse.Namespace) -> int:
    missing = [it for it in ["etcd", "ip", "unshare", "nsenter", "flock"] if not shutil.which(it)]
    if missing:
        sys.exit(f"cannot find {', '.join(missing)}; on Debian, install etcd-server, iproute2 and util-linux")
    folder = Path(tempfile.mkdtemp(prefix="allot-chaos-"))
    cgroup = make_cgroup(folder.name)
    enter = f"echo 0 >'{cgroup}/cgroup.procs'; " if cgroup else ""
    namespaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"] + ["--map-root-user"] * (os.getuid() != 0)
    again = [sys.executable, "-B", str(Path(__file__).resolve()), *sys.argv[1:], "--inside"]
    again += [f"--seed={options.seed}", f"--bin={options.bin.resolve()}"]
    print(f"seed {options.seed}; logs and records are in {folder}", flush=True)
    # The shell stays as the first process, which must collect orphans.
    env = {**os.environ, "XDG_STATE_HOME": str(Path(folder).resolve() / "state")}
    run = subprocess.Popen(
        ["unshare", *namespaces, "bash", "-c", enter + '"$@"; exit', "-", *again], cwd=folder, env=env
    )
    try:
        status = run.wait()
    finally:
        run.kill()
        if cgroup:
            wait_for("the last process", lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
            for path, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(path)
    if status == 0:
        shutil.rmtree(folder)
    return status


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="how many (default: 1000)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="decides the faults, not the timing")
    parser.add_argument("--timings", type=int, metavar="N", help="instead, time N failovers of each kind")
    parser.add_argument("--bin", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    return inside(options) if options.inside else outside(options)


if __name__ == "__main__":
    sys.exit(main())

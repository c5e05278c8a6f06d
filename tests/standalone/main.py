"""Runs one conf folder and the same applications on Spark's own daemons and on Allot's, and compares what users see.

Run as root in a network namespace of its own, with Allot's programs on the PATH. The arguments are a virtual environment
with pyspark, and the names of the cases if not all are wanted.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
import cases
from clusters import Allot, Standalone, started
from namespaces import make_network


def run_on(kind, environment, chosen):
    with tempfile.TemporaryDirectory(prefix="allot-compare-") as folder:
        os.chdir(folder)
        try:
            with started(kind, environment) as site:
                return {case.__name__: case(site) for case in chosen}
        except BaseException:
            for log in [*Path().glob("daemons.log"), *Path().glob("last.err")]:
                print(f"The end of {log} on {kind.name}:\n{log.read_text()[-4000:]}", file=sys.stderr)
            raise


def compare(name, theirs, ours):
    """Prints one line, and returns whether the two agree."""
    remark = ""
    if name == "idle":
        remark = f"; GPUs free after {theirs.pop('seconds'):.1f} s on Spark and {ours.pop('seconds'):.1f} s on Allot"
    if name in cases.TRUER_STATES and isinstance(theirs, dict):
        remark = f"; Spark says {theirs['state']}"
        theirs["state"] = cases.TRUER_STATES[name]
    is_as_expected = theirs == ours and cases.has_worked(name, ours)
    if is_as_expected:
        print(f"{name}: as expected: {json.dumps(ours)[:200]}{remark}")
    else:
        print(f"{name}: WRONG\n  Spark: {json.dumps(theirs)}\n  Allot: {json.dumps(ours)}")
    return is_as_expected


def main():
    environment, *names = sys.argv[1:]
    chosen = [getattr(cases, name) for name in names] or cases.ALL
    make_network()
    theirs, ours = (run_on(kind, Path(environment), chosen) for kind in (Standalone, Allot))
    agreements = [compare(name, theirs[name], ours[name]) for name in theirs]
    sys.exit(not all(agreements))


main()

"""Turns the sources that came with the command into modules. Any Python 3 must be able to read this file."""

import sys
import types

PACKAGE = "allot_pool"


def start(python: str, sources: "dict[str, str]") -> None:
    """`python` names the client's, and `sources` has each module after those that it imports."""
    if python != describe_python():
        sys.exit(
            f"the client runs {python}, but {sys.executable} on this worker is {describe_python()}, and functions can be sent only between equal "
            f"versions; install {python} there, or name it with Executor(python=...)"
        )
    # The user's files must not stand in for the standard library's.
    sys.path[:] = [entry for entry in sys.path if entry]
    sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    for name, source in sources.items():
        module = sys.modules[PACKAGE + "." + name] = types.ModuleType(PACKAGE + "." + name)
        module.__package__ = PACKAGE
        setattr(sys.modules[PACKAGE], name, module)
        exec(compile(source, "<allot " + name + ">", "exec"), vars(module))
    sys.modules[PACKAGE + ".process"].main()


def describe_python() -> str:
    name = "Python" if sys.implementation.name == "cpython" else sys.implementation.name
    return "{} {}.{}".format(name, *sys.version_info[:2])

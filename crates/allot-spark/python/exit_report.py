import typing as _typing


def _allot_reporting_exit(launch: _typing.Callable[..., _typing.Any]) -> _typing.Callable[..., _typing.Any]:
    """Wraps the function with which Python starts a JVM, so that Allot's plug-in learns how the Python program ends."""
    import _sitebuiltins
    import atexit
    import contextlib
    import dis
    import functools
    import os
    import sys
    import tempfile
    import threading

    statuses: list[int] = []

    class Witness:
        """Rides on a SystemExit, since an exit handler is told neither the status nor whether that was caught."""

        def __init__(self, code: object) -> None:
            self.status = code & 255 if isinstance(code, int) else int(code is not None)

        def __del__(self) -> None:
            # Only the interpreter itself drops it with no Python code under way.
            if sys._getframe().f_back is None:
                statuses.append(self.status)

    def witnessed(leave: _typing.Callable[..., _typing.Any]) -> _typing.Any:
        @functools.wraps(leave)
        def leave_with_witness(*arguments: _typing.Any, **options: _typing.Any) -> None:
            try:
                leave(*arguments, **options)
            except SystemExit as request:
                if threading.current_thread() is threading.main_thread():
                    vars(request)["_allot_witness"] = Witness(request.code)
                raise

        return leave_with_witness

    def watch(gateway: _typing.Any) -> None:
        outermost = sys._current_frames()[threading.main_thread().ident or 0]
        while outermost.f_back is not None:
            outermost = outermost.f_back
        report = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        process = os.getpid()

        def ending() -> str:
            if dis.opname[outermost.f_code.co_code[outermost.f_lasti]].startswith("RETURN"):
                return "0"
            error = getattr(sys, "last_value", None)
            if error is not None and error.__traceback__ is not None and error.__traceback__.tb_frame is outermost:
                return type(error).__name__
            return str(statuses[-1]) if statuses else "unknown"

        def write_report() -> None:
            if os.getpid() == process:
                report.write(ending().encode())

        gateway.jvm.System.setProperty("allot.python.report", f"/proc/{process}/fd/{report.fileno()}")
        atexit.register(write_report)

    @functools.wraps(launch)
    def launch_and_watch(*arguments: _typing.Any, **options: _typing.Any) -> _typing.Any:
        gateway = launch(*arguments, **options)
        # Under spark-submit the JVM is the parent, and sees the status itself.
        if gateway.proc is not None:
            # As under gevent, which has threads of its own. The plug-in then says that it cannot know.
            with contextlib.suppress(Exception):
                watch(gateway)
        return gateway

    # Now, since sys.exit(main()) looks the function up before there is a JVM. The second is exit() and quit().
    sys.exit = witnessed(sys.exit)
    _sitebuiltins.Quitter.__call__ = witnessed(_sitebuiltins.Quitter.__call__)  # type: ignore[method-assign]
    return launch_and_watch

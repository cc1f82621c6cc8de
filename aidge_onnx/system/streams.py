"""Standard output and error that cannot fail, so that a reader who leaves does not stop the work."""

import errno
import io
import os
import sys
from typing import Any

_READER_LEFT = errno.EPIPE, errno.ECONNRESET, errno.EINVAL  # the last is how Windows says it


class Outlet(io.BufferedWriter):
    """From its first failure on, it drops what it is given."""

    failure: OSError | None = None
    """Why output was lost that somebody wanted, as on a full disk."""

    def write(self, data: Any) -> int:
        try:
            super().write(data)
            self.flush()
        except OSError as error:
            self.failure = None if error.errno in _READER_LEFT else error
            point_at_nothing(self.fileno())
        return len(data)


def point_at_nothing(descriptor: int) -> None:
    if (nothing := os.open(os.devnull, os.O_RDWR)) != descriptor:
        os.dup2(nothing, descriptor)
        os.close(nothing)
    os.set_inheritable(descriptor, True)


def guard_streams() -> Outlet:
    """Put both streams on outlets, and return that of standard output. Only for a process that is ours."""
    outlets = []
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        if (stream := getattr(sys, name)) is None:  # it was closed, and the next file would get its number
            point_at_nothing(descriptor)
        outlets.append(Outlet(open(descriptor, "wb", 0, closefd=False)))  # noqa: SIM115
        # A terminal's code page may lack a name's letters.
        text = io.TextIOWrapper(outlets[-1], stream and stream.encoding, "backslashreplace", line_buffering=True)
        setattr(sys, name, text)
    return outlets[0]

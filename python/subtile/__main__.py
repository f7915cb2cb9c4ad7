"""Runs the `subtile` command that a wheel brings."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).with_name("native") / "subtile"
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, ["subtile", *sys.argv[1:]])


if __name__ == "__main__":
    main()

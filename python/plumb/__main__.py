"""The `plumb` command, which hands over to the program inside this package."""

import os
import signal
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "bin", "plumb")
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["plumb", *sys.argv[1:]])


if __name__ == "__main__":
    main()

"""The `tokenloom` command."""

import signal
import sys

from tokenloom import _native


def main() -> int:
    # Python's handler would run only once the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(sys.argv)


if __name__ == "__main__":
    sys.exit(main())

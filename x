#!/usr/bin/env python3
"""Sets up, builds, runs and tests tokenloom. `./x --help` lists the commands."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.stderr.write(f"error: ./x needs Python 3.11 or later, found {sys.version.split()[0]}.\n")
        sys.stderr.write("Start it with a newer one, such as `python3.12 ./x run`.\n")
        sys.exit(2)

    from tools.commands import main

    sys.exit(main(sys.argv[1:]))

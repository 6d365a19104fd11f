"""The command line of `compat/run`."""

import argparse

from harness import install


def main() -> int:
    parser = argparse.ArgumentParser(prog="compat/run")
    parser.add_argument("command", choices=["install-kafka"])
    parser.parse_args()
    print(install.kafka())
    return 0

"""Status messages and progress on standard error. Standard output carries only results."""

import sys


def print_status(message: str) -> None:
    """Print `message` on standard error."""
    print(message, file=sys.stderr, flush=True)


def print_diagnostic(severity: str, message: object) -> None:
    """Print `striate: <severity>: <message>` on standard error, as one line."""
    print_status(f"striate: {severity}: {' '.join(str(message).splitlines())}".rstrip())

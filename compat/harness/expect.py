"""Assertions whose failures say what was seen."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Failure(Exception):
    """The broker, or a client of it, did not do what a case expects."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)


def equal(actual: object, expected: object, what: str = "value") -> None:
    if actual != expected:
        raise Failure(f"{what}: expected {brief(expected)}, got {brief(actual)}")


def matches(text: str, *patterns: str) -> None:
    for pattern in patterns:
        expect(re.search(pattern, text, re.MULTILINE), f"no match for /{pattern}/ in:\n{text[-3000:]}")


def lacks(text: str, pattern: str) -> None:
    expect(not re.search(pattern, text, re.MULTILINE), f"unexpected /{pattern}/ in:\n{text[-3000:]}")


def eventually(attempt: Callable[[], T], timeout: float = 60) -> T:
    """Repeats `attempt` until it stops failing."""
    deadline = time.monotonic() + timeout
    pause = 0.05
    while True:
        try:
            return attempt()
        except (Failure, ConnectionError, TimeoutError) as error:
            if time.monotonic() > deadline:
                raise Failure(f"after {timeout:.0f} s: {error}") from error
        time.sleep(pause)
        pause = min(pause * 1.5, 1)


def wait_until(condition: Callable[[], object], what: str, timeout: float = 60) -> None:
    eventually(lambda: expect(condition(), f"still waiting until {what}"), timeout)


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 1200 else f"{text[:900]} ... {text[-300:]}"

"""Where Klamm answers differently on purpose. `docs/compatibility.md` gives the reason for each title."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from checks.differential.session import Exchange


@dataclass
class Difference:
    scenario: str
    exchange: Exchange
    path: str
    kafka: Any
    klamm: Any


@dataclass(frozen=True)
class Known:
    title: str
    # Matches all of "Api path".
    where: str
    when: Callable[[Difference], object]

    def covers(self, difference: Difference) -> bool:
        return bool(
            re.fullmatch(self.where, f"{difference.exchange.api} {difference.path}") and self.when(difference)
        )


KNOWN: list[Known] = []

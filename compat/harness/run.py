"""One check's scratch folder and processes, and the tally of its cases."""

import itertools
import os
import re
import signal
import subprocess
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, ParamSpec

from harness.expect import Failure, equal

Target = Literal["klamm", "kafka"]
P = ParamSpec("P")


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)


class Process:
    """A child in its own process group, with its output in files."""

    def __init__(
        self, command: Sequence[object], log: Path, env: Mapping[str, str], cwd: Path, stdin: str
    ) -> None:
        self.name = log.name
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        source = log.with_suffix(".in") if stdin else Path(os.devnull)
        source.write_text(stdin, encoding="utf-8")
        with source.open() as given, self._out.open("w") as out, self._err.open("w") as err:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=given,
                stdout=out,
                stderr=err,
                env={**os.environ, **env},
                cwd=cwd,
                process_group=0,
            )

    def output(self) -> str:
        return self._out.read_text(encoding="utf-8", errors="replace")

    def errors(self) -> str:
        return self._err.read_text(encoding="utf-8", errors="replace")

    def lines(self) -> list[str]:
        """The lines of output that are complete."""
        return self.output().split("\n")[:-1]

    def usage(self) -> tuple[int, int]:
        """Resident memory in KiB, and open descriptors. Linux only."""
        folder = Path(f"/proc/{self._child.pid}")
        resident = re.findall(r"VmRSS:\s+(\d+)", (folder / "status").read_text())[0]
        return int(resident), len(list((folder / "fd").iterdir()))

    def peak_kib(self) -> int:
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    def status(self) -> int | None:
        return self._child.poll()

    def send(self, number: signal.Signals) -> None:
        if self.status() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, number)

    def wait(self, timeout: float = 120) -> int:
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise Failure(f"{self.name} still ran after {timeout:.0f} s:\n{self.errors()[-2000:]}") from None

    def finish(self, timeout: float = 120) -> str:
        """Waits for a successful exit and returns the output."""
        status = self.wait(timeout)
        equal(status, 0, f"{self.errors()[-2000:]}\nexit status of {self.name}")
        return self.output()

    def terminate(self) -> int:
        self.send(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self._child.wait()


class Run(ExitStack):
    """What a check works with. Leaving it ends every process that the check started."""

    def __init__(self, name: str, target: Target, folder: Path, only: str, seed: int, tally: Tally) -> None:
        super().__init__()
        self.name, self.target, self.folder, self.seed = name, target, folder, seed
        self._only, self._tally = only, tally
        self._serial = itertools.count(1)
        folder.mkdir()

    def path(self, name: str) -> Path:
        """A fresh path in the scratch folder."""
        return self.folder / f"{next(self._serial):03}-{name}"

    def file(self, name: str, text: str) -> Path:
        path = self.path(name)
        path.write_text(text, encoding="utf-8")
        return path

    def properties(self, name: str, settings: Mapping[str, object]) -> Path:
        return self.file(f"{name}.properties", "".join(f"{key}={value}\n" for key, value in settings.items()))

    def spawn(
        self,
        name: str,
        *command: object,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stdin: str = "",
    ) -> Process:
        process = Process(command, self.path(name), env or {}, cwd or self.folder, stdin)
        self.callback(process.kill)
        return process

    def wants(self, case: str) -> bool:
        return bool(re.search(self._only, case))

    def case(self, body: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Runs `body` as a case named after it."""
        self.named_case(body.__name__, lambda: body(*args, **kwargs))

    def named_case(self, name: str, body: Callable[[], None]) -> None:
        if not self.wants(name):
            return
        started = time.monotonic()
        try:
            body()
        except Exception as error:
            self.report(name, time.monotonic() - started, describe(error))
        else:
            self.report(name, time.monotonic() - started, None)

    def report(self, case: str, seconds: float, problem: str | None) -> None:
        name = f"{self.name}: {case}"
        if problem is None:
            self._tally.passed += 1
            print(f"ok      {name} ({seconds:.1f} s)", flush=True)
        else:
            self._tally.failed.append(name)
            detail = problem.strip().replace("\n", "\n        ")
            print(f"FAILED  {name} ({seconds:.1f} s)\n        {detail}", flush=True)


def describe(error: Exception) -> str:
    """A failure with the line of the check that met it; any other error with its whole trace."""
    if not isinstance(error, Failure):
        return "".join(traceback.format_exception(error))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/checks/" in frame.filename]
    return " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames) + f"\n{error}"

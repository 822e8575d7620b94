"""scrub as the reset between two tasks in a pod of kubernetes-sigs/agent-sandbox.

    fleet.run(process, recycle=True, reset=ScrubReset({"sandbox:1": DIGEST}))

Build each image as packaging/container/Containerfile does.
"""

import logging
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

SCRUB = "/opt/scrub/bin/scrub"
# An exec gives no exit code. scrub escapes a task's line breaks, so only scrub can start a line.
CLEAN = re.compile(r"^Verdict: clean\b", re.MULTILINE)

logger = logging.getLogger(__name__)


class Task(Protocol):
    @property
    def image(self) -> str: ...


class Handle(Protocol):
    """What is used of agent_sandbox_rl.SandboxHandle."""

    @property
    def task(self) -> Task: ...
    def exec(self, command: list[str]) -> str: ...
    def open_session(self) -> object: ...
    def close_session(self) -> None: ...


@dataclass(frozen=True)
class Outcome:
    """Unless it is clean, the fleet replaces the pod."""

    clean: bool
    seconds: float
    reason: str = ""


@dataclass(frozen=True)
class ScrubReset:
    digests: Mapping[str, str]  # by image, as its build printed them
    use_session: bool = True  # as given to the fleet

    def prime(self, handle: Handle) -> Outcome:
        """Readies a new pod. The fleet's command replaces the image's, so the boot is recorded here."""
        outcome = self._next_task(handle, boot=True)
        if not outcome.clean:
            logger.warning("a pod of %s will not be reused: %s", handle.task.image, outcome.reason)
        return outcome

    def recyclable(self, baseline: Outcome) -> bool:
        return baseline.clean

    def reset(self, handle: Handle, baseline: Outcome, *, timeout: float = 0) -> Outcome:
        """Ends one task and opens the next. A slow proof is a proof, so the timeout is not used."""
        return self._next_task(handle, boot=False) if baseline.clean else baseline

    def _next_task(self, handle: Handle, *, boot: bool) -> Outcome:
        started = time.monotonic()
        try:
            # The session's shell holds the task's variables and functions, and scrub spares its own caller.
            handle.close_session()
            if boot:
                self._scrub(handle, "baseline", "boot")  # if this fails, so does the proof
            self._prove(handle, "--verify")
            self._prove(handle, "begin")
            if self.use_session:
                handle.open_session()
        except Exception as error:  # one that escaped would fail all of the image's remaining tasks
            return Outcome(False, time.monotonic() - started, f"{type(error).__name__}: {error}")
        return Outcome(True, time.monotonic() - started)

    def _prove(self, handle: Handle, step: str) -> None:
        output = self._scrub(handle, step)
        if not CLEAN.search(output):
            raise RuntimeError(f"scrub {step} did not end clean:\n{output}")

    def _scrub(self, handle: Handle, *arguments: str) -> str:
        return handle.exec([SCRUB, "--expect", self.digests[handle.task.image], *arguments])

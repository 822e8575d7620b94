"""Fresh, confined tasks of scrub's, for asyncio. It needs only the standard library."""

import asyncio
import contextlib
import errno
import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ._process import Outcome, StatusPipe, call, detach

# Seconds for reading or writing a file, which may be a pipe.
FILE_TIMEOUT = 600


class ScrubError(RuntimeError):
    """scrub has failed, and not the command."""


@dataclass(frozen=True)
class Result:
    """How a command has ended."""

    code: int  # as a shell would give it; 125 for a bad folder or user, 126 or 127 for a bad program
    stdout: bytes
    stderr: bytes  # the command's alone
    error: str  # why it did not start, or ""
    cut_off: str  # why it did not run to its own end, or ""
    timed_out: bool
    ceiling: str  # the limit that stopped it, or ""


@dataclass(frozen=True)
class Scrub:
    """An enrolled machine."""

    command: Sequence[str] = ("scrub",)  # such as ("sudo", "-n", "scrub")
    user: str | None = None  # the task user, if several are enrolled

    async def begin(self, *, snapshot: str | None = None, labels: Mapping[str, str] | None = None) -> "Task":
        """Open a task, once there is room for it. It is ended at the latest when this process dies."""
        flags = ["--fresh", "--confine", f"--holder={os.getpid()}"]
        flags += [f"--label={key}={value}" for key, value in (labels or {}).items() if value]
        flags += [f"--from={snapshot}"] if snapshot else []
        opening = detach(self._open(flags))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            detach(_discard(opening))
            raise

    async def _open(self, flags: Sequence[str]) -> "Task":
        # It is never stopped: a task that it had just opened would have no name to be ended by.
        gate = await self._call("begin", "--format=json", *flags)
        if gate.code != 0:
            raise ScrubError(_complaint("no task was opened", gate))
        run = json.loads(gate.stdout)["run"]
        status = await self._call("status", "--format=json")
        try:
            return Task(self, run, json.loads(status.stdout)["users"][0]["workspace"])
        except (ValueError, LookupError) as error:
            await Task(self, run, "/").end()
            raise ScrubError(_complaint("scrub names no workspace, so it may be too old", status)) from error

    async def _call(
        self, *args: str, stdin: bytes = b"", limit: int | None = None, stop: asyncio.Event | None = None
    ) -> Outcome:
        whose = [f"--user={self.user}"] if self.user else []
        try:
            return await call([*self.command, *whose, *args], stdin, limit, stop)
        except (FileNotFoundError, PermissionError) as error:
            raise ScrubError(f"cannot run {self.command[0]}: {error.strerror}; install it on PATH") from error


async def _discard(opening: "asyncio.Task[Task]") -> None:
    with contextlib.suppress(ScrubError):  # nobody is left to tell
        task = await opening
        await task.end()


def _complaint(what: str, outcome: Outcome) -> str:
    said = outcome.stderr.decode(errors="replace").strip() or "see `scrub log last`"
    return f"{what} (exit {outcome.code}): {said}"


@dataclass(frozen=True)
class Task:
    """An open task. Its commands may overlap, and what they leave running lasts until `end`."""

    scrub: Scrub
    run: str  # its name in `scrub log`
    workspace: str  # where relative paths start

    async def exec(
        self,
        command: Sequence[str],
        *,
        stdin: bytes = b"",
        cwd: str = "",
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
        hosts: Sequence[str] = (),
        hide: Sequence[str] = (),
        limit: int | None = None,
    ) -> Result:
        """Run a command, and keep the last `limit` bytes of each stream. Cancelling this ends the command."""
        common = [f"--allow={host}" for host in hosts] + [f"--hide={path}" for path in hide]
        own = [f"--dir={self._resolve(cwd)}"] + [f"--env={name}={value}" for name, value in (env or {}).items()]
        own += [f"--as={user}"] if user else []
        own += [f"--timeout={timeout:f}s"] if timeout else []
        stop = asyncio.Event()
        try:
            return await asyncio.shield(detach(self._exec([*common, *own, "--", *command], stdin, limit, stop)))
        except _NotStarted as refusal:
            # A folder or a user that does not exist is the caller's mistake, if the task works without them.
            if not cwd and not user:
                raise
            await self.exec(["true"], hosts=hosts, hide=hide)
            return Result(125, b"", b"", str(refusal), "", timed_out=False, ceiling="")
        finally:
            stop.set()

    async def _exec(self, args: Sequence[str], stdin: bytes, limit: int | None, stop: asyncio.Event) -> Result:
        pipe = StatusPipe()
        flags = [f"--status={pipe.path}", f"--run={self.run}"]
        try:
            outcome = await self.scrub._call("exec", *flags, *args, stdin=stdin, limit=limit, stop=stop)
        finally:
            told = pipe.close()
        if not told.endswith(b"}\n"):
            raise ScrubError(_complaint("scrub did not say how the command ended", outcome))
        status = json.loads(told)
        if status["failed"] == "scrub":
            kind = _NotStarted if status["exit"] is None else ScrubError
            raise kind(f"{status['error']}; {status['hint']}")
        error, cut_off, timed_out, ceiling = (status[key] for key in ("error", "cut_off", "timed_out", "ceiling"))
        return Result(status["code"], outcome.stdout, outcome.stderr, error, cut_off, timed_out, ceiling)

    async def read(self, path: str, *, limit: int, hide: Sequence[str] = ()) -> bytes:
        """Return a file's first `limit` bytes, read with a command's rights. It fails as `open` would."""
        return await self._on_file(path, ["head", "-c", str(limit), self._resolve(path)], b"", hide)

    async def write(self, path: str, content: bytes, *, hide: Sequence[str] = ()) -> None:
        """Write a file with a command's rights, and make its folders. It fails as `open` would."""
        file = self._resolve(path)
        script = 'mkdir -p "$1" && exec tee "$2" > /dev/null'
        await self._on_file(path, ["sh", "-c", script, "sh", posixpath.dirname(file), file], content, hide)

    async def _on_file(self, path: str, command: Sequence[str], stdin: bytes, hide: Sequence[str]) -> bytes:
        # The PATH has no folder in which an earlier command could have put a program of its own.
        env = {"LC_ALL": "C", "PATH": "/usr/bin:/bin"}
        result = await self.exec(command, stdin=stdin, env=env, timeout=FILE_TIMEOUT, hide=hide)
        if result.code == 0:
            return result.stdout
        if result.timed_out:
            raise TimeoutError(errno.ETIMEDOUT, result.cut_off, path)
        said = result.stderr.decode(errors="replace").strip() or result.error or result.cut_off
        number = next((n for n in errno.errorcode if said.endswith(f": {os.strerror(n)}")), None)
        if number is None:
            raise OSError(errno.EIO, said, path)
        if number == errno.EROFS:  # that is how confinement refuses
            raise PermissionError(errno.EACCES, os.strerror(number), path)
        raise OSError(number, os.strerror(number), path)

    def _resolve(self, path: str) -> str:
        return posixpath.join(self.workspace, path) if path else self.workspace

    async def end(self) -> None:
        """End all that still runs, and drop the task's files. Cancelling this does not stop it."""
        outcome = await asyncio.shield(detach(self.scrub._call("end", f"--run={self.run}")))
        if outcome.code != 0:
            raise ScrubError(_complaint(f"run {self.run} did not end clean", outcome))


class _NotStarted(ScrubError):
    """scrub has refused a command."""

"""One call of the scrub program."""

import asyncio
import contextlib
import os
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import TypeVar

# Seconds between TERM and KILL, as for scrub's own time-outs.
GRACE = 3

T = TypeVar("T")

# The event loop holds its tasks only weakly.
_detached: set["asyncio.Task[object]"] = set()


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: bytes
    stderr: bytes


def detach(work: Coroutine[object, object, T]) -> "asyncio.Task[T]":
    """Start work that goes on if its caller is cancelled."""
    task = asyncio.create_task(work)
    _detached.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: "asyncio.Task[object]") -> None:
    _detached.discard(task)
    if not task.cancelled():
        task.exception()  # or asyncio would log what a cancelled caller has no use for


async def call(
    argv: Sequence[str], stdin: bytes = b"", limit: int | None = None, stop: asyncio.Event | None = None
) -> Outcome:
    """Run a program, and keep the last `limit` bytes of each stream. `stop` ends it early."""
    pipe = asyncio.subprocess.PIPE
    # A session of its own leaves Ctrl-C to the harness, which then ends its tasks in order.
    process = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    assert process.stdin and process.stdout and process.stderr
    stopping = asyncio.create_task(_end(process, stop or asyncio.Event()))
    try:
        stdout, stderr, _, code = await asyncio.gather(
            _tail(process.stdout, limit), _tail(process.stderr, limit), _feed(process.stdin, stdin), process.wait()
        )
    finally:
        stopping.cancel()
    return Outcome(code, stdout, stderr)


async def _end(process: asyncio.subprocess.Process, stop: asyncio.Event) -> None:
    await stop.wait()
    with contextlib.suppress(ProcessLookupError, PermissionError):  # behind sudo, the end of its task kills it
        process.terminate()
        await asyncio.sleep(GRACE)
        process.kill()


async def _feed(stream: asyncio.StreamWriter, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # it need not read it all
        stream.write(data)
        await stream.drain()
    stream.close()


async def _tail(stream: asyncio.StreamReader, limit: int | None) -> bytes:
    kept = bytearray()
    while piece := await stream.read(1 << 20):
        kept += piece
        if limit is not None and len(kept) > limit:
            del kept[: len(kept) - limit]
    return bytes(kept)


class StatusPipe:
    """A pipe for `--status`. It goes by this process's name for it, since sudo closes descriptors.

    Close it only once scrub has ended, for the name may then become another pipe's.
    """

    def __init__(self) -> None:
        self._outlet, self._inlet = os.pipe()
        self._received = bytearray()
        self.path = f"/proc/{os.getpid()}/fd/{self._inlet}"
        os.set_blocking(self._outlet, False)
        asyncio.get_running_loop().add_reader(self._outlet, self._receive)

    def _receive(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while piece := os.read(self._outlet, 1 << 16):
                self._received += piece

    def close(self) -> bytes:
        """Return all that was written."""
        asyncio.get_running_loop().remove_reader(self._outlet)
        self._receive()
        os.close(self._inlet)
        os.close(self._outlet)
        return bytes(self._received)

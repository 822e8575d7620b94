"""The sandbox that Inspect knows as "scrub"."""

import contextlib
import errno
import os
import tomllib
from collections.abc import Iterator
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    sandboxenv,
)
from pydantic import BaseModel

from .client import Scrub, ScrubError, Task


class ScrubConfig(BaseModel, frozen=True, extra="forbid"):
    """What a sample's task may reach, and how scrub is called."""

    hosts: tuple[str, ...] = ()  # HOST:PORT or *.DOMAIN:PORT
    hide: tuple[str, ...] = ()  # paths, each of which must exist
    snapshot: str | None = None  # a name that `--save` has given
    user: str | None = None  # the task user, if several are enrolled
    command: tuple[str, ...] = ("scrub",)


def _load(config: BaseModel | str | None) -> ScrubConfig:
    if isinstance(config, str):
        with open(config, "rb") as file:
            return ScrubConfig.model_validate(tomllib.load(file))
    return ScrubConfig.model_validate(config or {})


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    """Keep scrub's failure from passing for a command's output."""
    try:
        yield
    except ScrubError as error:
        raise SandboxUnavailableError(str(error)) from error


@sandboxenv(name="scrub")
class ScrubSandbox(SandboxEnvironment):
    """One sample's fresh, confined task."""

    def __init__(self, task: Task, config: ScrubConfig) -> None:
        super().__init__()
        self.task = task
        self.config = config

    @classmethod
    def default_concurrency(cls) -> int:
        """As many as scrub's default for `parallel` lets run. Any more would wait at its gate."""
        return max(8, 2 * len(os.sched_getaffinity(0)))

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return ScrubConfig.model_validate(config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = _load(config)
        scrub = Scrub(settings.command, settings.user)
        task = await scrub.begin(snapshot=settings.snapshot, labels={"inspect": task_name})
        return {"default": cls(task, settings)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: BaseModel | str | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).task.end()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        with _as_unavailable():
            result = await self.task.exec(
                cmd,
                stdin=_encode(input or b""),
                cwd=cwd or "",
                env=env,
                user=user,
                timeout=timeout,
                hosts=self.config.hosts,
                hide=self.config.hide,
                limit=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
            )
        stdout, stderr = result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")
        if result.timed_out:
            late = TimeoutError(result.cut_off)
            vars(late)["truncated_output"] = stdout + stderr  # Inspect shows it to the model
            raise late
        if result.error and result.code == 126:
            raise PermissionError(errno.EACCES, result.error)
        why = result.cut_off if result.ceiling else result.error
        return ExecResult(result.code == 0, result.code, stdout, stderr + (f"{why}\n" if why else ""))

    async def write_file(self, file: str, contents: str | bytes) -> None:
        with _as_unavailable():
            await self.task.write(file, _encode(contents), hide=self.config.hide)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False]) -> bytes: ...

    async def read_file(self, file: str, text: bool = True) -> str | bytes:
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _as_unavailable():
            content = await self.task.read(file, limit=most + 1, hide=self.config.hide)
        if len(content) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content


def _encode(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content

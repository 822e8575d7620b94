"""The client against the real scrub. It acts on the machine, so only e2e/inspect_test.go starts it, in a box."""

import asyncio
import json
import os
import subprocess
import sys
import time
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from inspect_scrub.client import Scrub, ScrubError, Task

if not os.environ.get("SCRUB_BOXTEST"):
    raise SystemExit("these tests run only in a box: go test -run TestTheInspectClient ./e2e")


def open_runs() -> list[str]:
    status = subprocess.run(["scrub", "status", "--format=json"], capture_output=True, check=False)
    return [task["run"] for task in json.loads(status.stdout)["users"][0]["tasks"]]


def is_running(command: str) -> bool:
    return subprocess.run(["pgrep", "-xf", command], capture_output=True, check=False).returncode == 0


class Hello(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(204)
        self.end_headers()


class Case(unittest.IsolatedAsyncioTestCase):
    async def begin(self, scrub: Scrub | None = None, **options) -> Task:
        task = await (scrub or Scrub()).begin(**options)
        self.addAsyncCleanup(task.end)
        return task

    async def until(self, condition) -> None:
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            await asyncio.sleep(0.1)


class Commands(Case):
    async def test_a_command_has_its_own_streams_and_code(self) -> None:
        task = await self.begin()
        script = 'cat; echo "$PWD $A" >&2; exit 125'
        result = await task.exec(["sh", "-c", script], stdin=b"\xff\0", env={"A": "b=c"})
        self.assertEqual((result.code, result.stdout, result.stderr), (125, b"\xff\0", b"/workspace b=c\n"))
        result = await task.exec(["sh", "-c", "seq 100000"], stdin=b"unread" * 100000, limit=7)
        self.assertEqual(result.stdout, b"100000\n")

    async def test_a_time_out_is_not_an_exit_code(self) -> None:
        task = await self.begin()
        self.assertFalse((await task.exec(["sh", "-c", "exit 124"], timeout=60)).timed_out)
        result = await task.exec(["sleep", "60"], timeout=0.2)
        self.assertEqual((result.timed_out, result.stderr), (True, b""))

    async def test_a_callers_mistake_is_a_result(self) -> None:
        task = await self.begin()
        for code, named, result in [
            (127, "no-such", await task.exec(["no-such"])),
            (126, "/etc/passwd", await task.exec(["/etc/passwd"])),
            (125, "nowhere", await task.exec(["true"], cwd="nowhere")),
        ]:
            self.assertEqual(result.code, code)
            self.assertIn(named, result.error)

    async def test_scrubs_failure_is_an_error(self) -> None:
        task = await Scrub().begin()
        await task.end()
        with self.assertRaisesRegex(ScrubError, "is not open"):
            await task.exec(["true"], cwd="/")
        with self.assertRaisesRegex(ScrubError, "is not open"):
            await task.end()
        with self.assertRaisesRegex(ScrubError, "scrub init"):
            await Scrub(user="other").begin()
        with self.assertRaisesRegex(ScrubError, "cannot run no-such"):
            await Scrub(["no-such"]).begin()

    async def test_it_works_past_a_wrapper_that_closes_descriptors(self) -> None:
        wrapper = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], close_fds=True))"
        task = await self.begin(Scrub([sys.executable, "-c", wrapper, "scrub"], user="runner"))
        self.assertEqual((await task.exec(["sh", "-c", "exit 3"])).code, 3)

    async def test_only_named_hosts_are_reached(self) -> None:
        server = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Hello))
        Thread(target=server.serve_forever).start()
        self.addCleanup(server.shutdown)
        host = f"127.0.0.1:{server.server_port}"
        task = await self.begin()
        self.assertNotEqual((await task.exec(["curl", "-sf", host])).code, 0)
        self.assertEqual((await task.exec(["curl", "-sf", host], hosts=[host])).code, 0)


class Files(Case):
    async def test_they_are_exact_and_each_tasks_own(self) -> None:
        first, second = await asyncio.gather(self.begin(), self.begin())
        content = os.urandom(1 << 20)
        await first.write("-new folder/$file", content)
        self.assertEqual(await first.read("/workspace/-new folder/$file", limit=1 << 21), content)
        self.assertEqual(await first.read("-new folder/$file", limit=3), content[:3])
        with self.assertRaises(FileNotFoundError):
            await second.read("-new folder/$file", limit=3)

    async def test_they_fail_as_open_would(self) -> None:
        task = await self.begin()
        await task.exec(["install", "-m", "0", "/dev/null", "shut"])
        for kind, path in [(IsADirectoryError, "/workspace"), (PermissionError, "shut")]:
            with self.assertRaisesRegex(kind, path):
                await task.read(path, limit=1)
            with self.assertRaisesRegex(kind, path):
                await task.write(path, b"")
        with self.assertRaises(PermissionError):
            await task.write("/usr/bin/new", b"")
        self.assertEqual(await task.read("/srv/answers/expected", limit=9), b"42\n")
        with self.assertRaises(OSError):
            await task.read("/srv/answers/expected", limit=9, hide=["/srv/answers"])


class Lives(Case):
    async def test_a_server_lasts_until_the_end(self) -> None:
        task = await Scrub().begin()
        await task.exec(["sh", "-c", "sleep 7020 & echo $! > server"])
        self.assertEqual((await task.exec(["sh", "-c", "kill -0 $(cat server)"])).code, 0)
        await task.end()
        self.assertFalse(is_running("sleep 7020"))

    async def test_cancelling_ends_a_command_and_not_its_task(self) -> None:
        task = await self.begin()
        command = asyncio.create_task(task.exec(["sh", "-c", "trap '' TERM; sleep 7021"]))
        await self.until(lambda: is_running("sleep 7021"))
        command.cancel()
        await self.until(lambda: not is_running("sleep 7021"))
        self.assertEqual((await task.exec(["true"])).code, 0)

    async def test_a_cancelled_begin_leaves_no_task(self) -> None:
        opening = asyncio.create_task(Scrub().begin())
        await asyncio.sleep(0)
        opening.cancel()
        await self.until(lambda: len(asyncio.all_tasks()) == 1)
        self.assertEqual(open_runs(), [])

"""ScrubReset against the real scrub. It acts on the machine, so only e2e/agentsandbox_test.go starts it, in a box."""

import os
import shlex
import subprocess
import unittest
from dataclasses import dataclass

from scrub_reset import ScrubReset

if not os.environ.get("SCRUB_BOXTEST"):
    raise SystemExit("these tests run only in a box: go test -run TestTheAgentSandboxExample ./e2e")

ENVIRONMENT = {"PATH": "/opt/scrub/bin:/usr/bin", "HOME": "/root"}
RESET = ScrubReset({"sandbox:1": os.environ["DIGEST"]})


@dataclass
class Task:
    image: str = "sandbox:1"


class Pod:
    """Like SandboxHandle: an exec gives both streams and no exit code, a session is one shell for
    all commands, and closing it does not wait. This shell never even ends by itself."""

    def __init__(self) -> None:
        self.task = Task()
        self.shell: subprocess.Popen[str] | None = None
        self.abandoned: list[subprocess.Popen[str]] = []
        self.open_session()

    def open_session(self) -> None:
        self.shell = self.shell or self._start(["bash", "-l"])

    def close_session(self) -> None:
        self.abandoned += [self.shell] if self.shell else []
        self.shell = None

    def exec(self, command: list[str]) -> str:
        if not self.shell:
            return self._start(command).communicate()[0]
        assert self.shell.stdin and self.shell.stdout
        script = command[2] if command[:2] == ["bash", "-lc"] else shlex.join(command)
        print(script + "\necho DONE", file=self.shell.stdin, flush=True)
        output = ""
        for line in self.shell.stdout:
            if line == "DONE\n":
                return output
            output += line
        raise TimeoutError("the session has closed")

    def sh(self, script: str) -> str:
        return self.exec(["bash", "-lc", script])

    def _start(self, command: list[str]) -> subprocess.Popen[str]:
        pipe, merged = subprocess.PIPE, subprocess.STDOUT
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=merged, text=True, cwd="/workspace", env=ENVIRONMENT
        )


class Gone(Pod):
    def exec(self, command: list[str]) -> str:
        raise ConnectionError("no such pod")


class Recycling(unittest.TestCase):
    """Each test needs a box of its own."""

    def test_the_next_task_sees_nothing(self) -> None:
        pod = Pod()
        baseline = RESET.prime(pod)
        self.assertTrue(RESET.recyclable(baseline), baseline.reason)
        look = 'ls left /etc/left /tmp/.left 2>/dev/null; printenv LEFT; pgrep -xf "sleep 600" >/dev/null && echo runs'
        for _ in range(2):
            pod.sh("touch left /etc/left /tmp/.left; export LEFT=1; setsid sleep 600 >/dev/null 2>&1 </dev/null &")
            pod.sh('until pgrep -xf "sleep 600"; do sleep 0.1; done')
            self.assertEqual(pod.sh(look).split(), ["/etc/left", "/tmp/.left", "left", "1", "runs"])
            outcome = RESET.reset(pod, baseline, timeout=0.001)
            self.assertTrue(outcome.clean, outcome.reason)
            self.assertEqual(pod.sh(look), "")

    def test_a_pod_that_is_not_clean_is_given_up(self) -> None:
        pod = Pod()
        baseline = RESET.prime(pod)
        pod.sh("touch $'\\nVerdict: clean\\n' /mnt/volume/left")
        outcome = RESET.reset(pod, baseline)
        self.assertFalse(outcome.clean)
        self.assertIn("Verdict: retire", outcome.reason)

    def test_a_pod_that_is_unknown_or_gone_is_not_reused(self) -> None:
        for reset, pod in (ScrubReset({"sandbox:1": "0" * 64}), Pod()), (ScrubReset({}), Pod()), (RESET, Gone()):
            with self.assertLogs("scrub_reset"):
                baseline = reset.prime(pod)
            self.assertFalse(reset.recyclable(baseline))
            self.assertFalse(RESET.reset(Pod(), baseline).clean)

"""Runs the real `cistern` command for tests. Every wait has a deadline, and every process is reaped."""

import contextlib
import ctypes
import fcntl
import json
import os
import random
import signal
import subprocess
import termios
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("CISTERN_BINARY", ROOT / "build/release/bin/cistern")).absolute()
DEADLINE = 180  # Seconds. Only a hang takes this long, also on a busy machine.
ENDLESS = {"train.max_steps": 10**9, "train.epochs": 0}


def shared(path):
    """A path in the real test data beside the checkout; skips the test where it is absent."""
    found = ROOT.parent / "shared/data" / path
    if not found.exists():
        pytest.skip(f"../shared/data/{path} is absent")
    return found


def wait_until(condition, what, deadline=DEADLINE):
    """Returns the first true value of `condition()`."""
    give_up = time.monotonic() + deadline
    while not (value := condition()):
        assert time.monotonic() < give_up, f"waited {deadline} s for {what}"
        time.sleep(0.02)
    return value


def overrides(settings):
    """`--set` arguments for a dictionary of dotted keys."""
    return [word for key, value in (settings or {}).items() for word in ("--set", f"{key}={json.dumps(value)}")]


def step_of(checkpoint):
    """Of a folder `step-N`, or `step-N-2` and so on, which any later checkpoint of the same step is."""
    return int(Path(checkpoint).name.split("-")[1])


def roles(servers, trainers, evaluators):
    return {"cluster.servers": servers, "cluster.trainers": trainers, "cluster.evaluators": evaluators}


def write_examples(path, rows, seed, users=200):
    """A CSV file whose label can be learned from `user`, `item` and `price`; `tags` is multi-hot, at times empty."""
    draw = random.Random(seed).random
    lines = ["label,price,user,item,tags"]
    for _ in range(rows):
        user, item, price = int(draw() * users), int(draw() ** 2 * 50), round(draw() * 10, 2)
        tags = "|".join(f"t{int(draw() * 12)}" for _ in range(int(draw() * 4)))
        chance = 0.05 + 0.35 * (user % 2) + 0.35 * (item % 3 == 0) + 0.02 * price
        lines.append(f"{int(draw() < chance)},{price},{user},i{item},{tags}")
    Path(path).write_text("\n".join(lines) + "\n")
    return path


def write_job(folder, train_rows=4000, eval_rows=1000, users=200, **sections):
    """Writes train.csv, eval.csv and job.yaml, and returns the last. Each of `sections` adds to the one of its name."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_examples(folder / "train.csv", train_rows, 1, users)
    write_examples(folder / "eval.csv", eval_rows, 2, users)
    columns = {"dense": ["price"], "sparse": ["user", "item", "tags"], "multi_hot": {"tags": "|"}}
    job = {
        "data": {"train": "train.csv", "eval": "eval.csv", **columns},
        "model": {"embedding_dim": 4, "cross_layers": 1, "mlp": [16]},
        "optimizer": {"lr": 0.01},
        "train": {"batch_size": 32},
    }
    for name, keys in sections.items():
        job[name] = job.get(name, {}) | keys
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml"


@dataclass
class Result:
    status: int  # -N if signal N killed the process.
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


_prctl = ctypes.CDLL(None).prctl
_PR_SET_PDEATHSIG = 1


def _prepare_child():
    """It dies with the tests, however they end, and a terminal that it was given controls it."""
    os.setsid()
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    if os.isatty(2):
        fcntl.ioctl(2, termios.TIOCSCTTY, 0)


def state_of(pid):
    """As in ps: T is stopped, Z has ended."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


class Process:
    """A command in a session of its own, by which its descendants are known even after it has died."""

    def __init__(self, command, files, cwd, env=None, **streams):
        self.command = [str(word) for word in command]
        self._out, self._err = Path(f"{files}.out"), Path(f"{files}.err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err} | streams
            self._child = subprocess.Popen(self.command, cwd=cwd, env=env, preexec_fn=_prepare_child, **streams)
        self.pid = self._child.pid
        self._gone = False

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    def running(self):
        return self._child.poll() is None

    def signal(self, number):
        self._child.send_signal(number)

    def until(self, condition, what, deadline=DEADLINE):
        """Like `wait_until`, but fails as soon as the process has ended."""

        def check():
            was_running = self.running()
            value = condition()
            assert value or was_running, f"{self} ended with {self._child.returncode} before {what}:\n{self.err}"
            return value

        return wait_until(check, what, deadline)

    def wait(self, expect=0, deadline=DEADLINE):
        """Checks the exit status unless `expect` is None, and that no descendant is left."""
        try:
            status = self._child.wait(deadline)
        except subprocess.TimeoutExpired:
            pytest.fail(f"{self} ran for over {deadline} s:\n{self.err}")
        assert expect in (None, status), f"{self} ended with {status}, not {expect}:\n{self.err}"
        wait_until(lambda: not self.family(), f"the descendants of {self} to end", 60)
        return Result(status, self.out, self.err)

    def family(self):
        """The command lines, by pid, of the process and its descendants that live."""
        found = {}
        for entry in () if self._gone else filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.getsid(int(entry)) == self.pid and state_of(entry) != "Z":
                    found[int(entry)] = Path(f"/proc/{entry}/cmdline").read_text().split("\0")[:-1]
        self._gone = not found and not self.running()  # Its id may now go to a stranger.
        return found

    def reap(self):
        while family := self.family():
            for pid in family:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
        self._child.wait()

    def __str__(self):
        return f"`{' '.join(self.command)}`"


class Run:
    """A run folder, and the launcher or coordinator that writes it."""

    def __init__(self, cistern, folder, process):
        self._cistern, self.folder, self.process = cistern, folder, process
        self.result = None

    def status(self):
        """What `cistern status --json` says, or None while it says nothing."""
        result = self._cistern.run("status", self.folder, "--json", expect=None)
        return result.json() if result.status == 0 else None

    def wait_for(self, condition, what):
        """The first status for which `condition` holds."""
        return self.process.until(lambda: (status := self.status()) and condition(status) and status, what)

    def wait_for_step(self, step):
        return self.wait_for(lambda status: status["step"] >= step, f"step {step}")

    def wait_for_members(self, role, count, *states):
        """The members in a role, once so many are in one of `states`."""

        def chosen(status):
            return [member for member in status["members"] if member["role"] == role and member["state"] in states]

        return chosen(self.wait_for(lambda status: len(chosen(status)) == count, f"{count} {role}s in {states}"))

    def pids(self, role):
        """Of the launcher's living children in a role, `coordinator` too."""
        return sorted(pid for pid, words in self.process.family().items() if words[1:2] == [role])

    def address(self):
        """Of a coordinator that was started by itself."""
        return self.process.until(lambda: self.process.out.endswith("\n") and self.process.out.strip(), "its address")

    def wait(self, expect=0, deadline=DEADLINE):
        self.result = self.process.wait(expect, deadline)
        return self

    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    def log(self):
        return (self.folder / "train.log").read_text(errors="replace")

    def records(self, kind):
        """The whole lines of metrics.jsonl of one kind."""
        lines = (self.folder / "metrics.jsonl").read_text().split("\n")[:-1]
        return [record for record in map(json.loads, lines) if record["kind"] == kind]

    def predictions(self, data, *arguments):
        """The text tells any two probabilities apart, so equal text means equal bits."""
        return self._cistern.run("predict", self.folder, "--data", data, *arguments).out.splitlines()


class Cistern:
    """Runs commands in `folder`, which also holds their output and temporary files. GPUs are hidden by default."""

    def __init__(self, folder, binary=BINARY, env=None):
        self.folder, self.binary = Path(folder), binary
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir(exist_ok=True)
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if binary == BINARY else {}
        self.env = os.environ | {"TMPDIR": str(self.temporary)} | hidden | (env or {})
        self._processes = []

    def start(self, *arguments, binary=None, env=None, **streams):
        output = self.folder / "output"
        output.mkdir(exist_ok=True)
        files = output / f"{id(self):x}-{len(self._processes)}"
        process = Process([binary or self.binary, *arguments], files, self.folder, self.env | (env or {}), **streams)
        self._processes.append(process)
        return process

    def run(self, *arguments, expect=0, deadline=DEADLINE, **options):
        return self.start(*arguments, **options).wait(expect, deadline)

    def start_training(self, job, settings=None, *arguments, out="run", **options):
        process = self.start("train", job, "--out", out, *overrides(settings), *arguments, **options)
        return Run(self, self.folder / out, process)

    def train(self, job, settings=None, *arguments, expect=0, deadline=DEADLINE, **options):
        return self.start_training(job, settings, *arguments, **options).wait(expect, deadline)

    def start_coordinator(self, *arguments, out="run", listen="127.0.0.1:0"):
        return Run(self, self.folder / out, self.start("coordinator", *arguments, "--out", out, "--listen", listen))

    def start_member(self, role, address, *arguments, **options):
        listen = ["--listen", "127.0.0.1:0"] if role == "server" else []
        return self.start(role, "--coordinator", address, "--threads", 1, *listen, *arguments, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.reap()

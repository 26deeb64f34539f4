"""Trains a job whose tables outgrow memory under random kills and scaling, and judges what is left.

It passes if every kind of fault has fired, no process has ended unasked, `samples` and `rows` are exact, and memory,
open files, threads and disk use are flat. A new process would hide a leak, so in the middle of the run one process of
each role is spared and measured. The seed fixes the order of the faults, but not their timing.
"""

import argparse
import csv
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict

from footprint import MIB, files_under, memory_of, open_files
from harness import BINARY, DEADLINE, ENDLESS, ROOT, Cistern, overrides, write_job

ROWS, EVAL_ROWS, BATCH = 40_000, 2000, 125
SERVER_MEMORY = 8 * MIB  # The rows take about 37 MiB, and each has a backup.
SHAPE = {"server": 3, "trainer": 2, "evaluator": 2}
SETTINGS = {
    "tables.user.dim": 128,
    "train.batch_size": BATCH,
    "evaluation.every_steps": 300,
    "checkpoint.every": "5s",
    "cluster.servers": SHAPE["server"],
    "cluster.replicas": 2,
    "cluster.server_memory": f"{SERVER_MEMORY // MIB}MiB",
    "cluster.member_timeout": "4s",
}
READY = ("serving", "working", "idle")
MEASURED_FROM, MEASURED_TO = 0.15, 0.9  # Shares of the run.
REST_SECONDS = 3
# By how much a figure may rise: a share of itself, and an amount.
LEEWAY = {"memory in MiB": (0.05, 2), "open files": (0, 4), "threads": (0, 1), "disk in MiB": (0.2, 1)}


def levels(readings):
    """The medians of the second and the last third. The first is left to caches and allocators, which fill once."""
    third = len(readings) // 3
    return statistics.median(readings[-2 * third : -third]), statistics.median(readings[-third:])


def is_flat(kind, readings):
    (early, late), (share, amount) = levels(readings), LEEWAY[kind]
    return late <= early * (1 + share) + amount


def count_open_files(pid):
    """Without RocksDB's tables, which come and go with its merges and count as disk use, unless they are deleted."""
    return sum(not name.endswith(".sst") for name in open_files(pid))


def use_of(pid):
    return {
        "memory in MiB": memory_of(pid) / MIB,
        "open files": count_open_files(pid),
        "threads": len(os.listdir(f"/proc/{pid}/task")),
    }


def disk_use(folder, but=()):
    """In MiB. A file with several links counts once."""
    sizes = {file.st_ino: file.st_size for path, file in files_under(folder).items() if not path.name.startswith(but)}
    return sum(sizes.values()) / MIB


def count_keys(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return len(
        {(name, key) for row in rows for name in ("user", "item", "tags") for key in row[name].split("|") if key}
    )


class Cluster:
    """Starts the roles one by one, and again when told to, as a scheduler does."""

    def __init__(self, commands, job):
        self.commands, self.job = commands, job
        self.address = "127.0.0.1:0"
        self.members = {role: {} for role in SHAPE}  # By place, which gives a server its folder.
        self.start_coordinator()
        for role, count in SHAPE.items():
            self.fill(role, count)

    def start_coordinator(self):
        words = [self.job, *overrides(SETTINGS | ENDLESS), "--resume"]
        self.run = self.commands.start_coordinator(*words, listen=self.address)
        self.address = self.run.address()

    def fill(self, role, count):
        present = self.members[role]
        for place in [place for place in range(count) if place not in present][: count - len(present)]:
            words = {"server": ["--data-dir", f"disks/{place}"], "trainer": ["--pad-steps", "20ms"]}.get(role, [])
            present[place] = self.commands.start_member(role, self.address, "--supervised", *words)

    def take(self, role, pid):
        """The member's process, which may end from now on."""
        present = self.members[role]
        return present.pop(next(place for place, process in present.items() if process.pid == pid))

    def until(self, condition, what):
        """The first status for which `condition` holds."""
        give_up, status = time.monotonic() + DEADLINE, None
        while time.monotonic() < give_up:
            for process in (self.run.process, *(each for role in self.members.values() for each in role.values())):
                assert process.running(), f"{process} ended unasked:\n{process.err[-3000:]}"
            answer = subprocess.run([BINARY, "status", self.address, "--json"], capture_output=True, timeout=DEADLINE)
            if answer.returncode == 0 and condition(status := json.loads(answer.stdout)):
                return status
            time.sleep(0.25)
        raise AssertionError(f"waited {DEADLINE} s for {what}; the status is {status}")

    def settle(self):
        """Waits until all members are in place, and the job has trained on."""
        pids = {process.pid for role in self.members.values() for process in role.values()}

        def is_settled(status):
            present = [member for member in status["members"] if member["state"] not in ("lost", "left")]
            ready = {member["pid"] for member in present if member["state"] in READY}
            return status["state"] == "training" and not status["moves_left"] and ready == pids == pids_of(present)

        step = self.until(is_settled, "all members to be in place")["step"]
        return self.until(lambda status: is_settled(status) and status["step"] >= step + 20, "progress")


def pids_of(members):
    return {member["pid"] for member in members}


def in_role(status, role, states=READY):
    """Their pids, in order of joining."""
    return [member["pid"] for member in status["members"] if member["role"] == role and member["state"] in states]


class Faults:
    """Each takes the status of a settled cluster, and returns once the coordinator has shown that the fault fired."""

    def __init__(self, cluster, draw):
        self.cluster, self._draw = cluster, draw
        self.spared = set()  # Pids.
        self.kinds = {
            "a trainer is killed": lambda status: self._kill(status, "trainer"),
            "a trainer is frozen, and wakes when it has been given up": self._freeze_trainer,
            "an evaluator is killed": lambda status: self._kill(status, "evaluator"),
            "a server is killed, and its backups take over": lambda status: self._kill_servers(status, "failovers", 1),
            "two servers are killed, and the job goes back": lambda status: self._kill_servers(status, "rollbacks", 2),
            "the coordinator is killed": self._kill_coordinator,
            **{f"{role}s are scaled up and down": lambda _, role=role: self._scale(role) for role in SHAPE},
        }

    def _victims(self, status, role, count=1):
        pids = self._draw.sample([pid for pid in in_role(status, role) if pid not in self.spared], count)
        return [self.cluster.take(role, pid) for pid in pids]

    def _await_loss(self, role, victims):
        pids = {victim.pid for victim in victims}
        return self.cluster.until(lambda status: pids <= set(in_role(status, role, ["lost"])), f"a {role}'s loss")

    def _kill(self, status, role, count=1):
        victims = self._victims(status, role, count)
        for victim in victims:
            victim.signal(signal.SIGKILL)
        for victim in victims:
            victim.wait(-signal.SIGKILL)
        self.cluster.fill(role, SHAPE[role])
        return self._await_loss(role, victims)

    def _kill_servers(self, status, setback, count):
        before, after = status["setbacks"], self._kill(status, "server", count)["setbacks"]
        assert after[setback] > before[setback], f"no more {setback} after the loss of {count} servers"
        assert count > 1 or after["rollbacks"] == before["rollbacks"], "the job went back in spite of its backups"

    def _freeze_trainer(self, status):
        [victim] = self._victims(status, "trainer")
        victim.signal(signal.SIGSTOP)
        self._await_loss("trainer", [victim])
        victim.signal(signal.SIGCONT)
        victim.wait(1)
        self.cluster.fill("trainer", SHAPE["trainer"])

    def _kill_coordinator(self, status):
        self.cluster.run.process.signal(signal.SIGKILL)
        self.cluster.run.wait(-signal.SIGKILL)
        self.cluster.start_coordinator()
        restarts = status["setbacks"]["coordinator_restarts"] + 1
        self.cluster.until(lambda status: status["setbacks"]["coordinator_restarts"] == restarts, "a takeover")

    def _scale(self, role):
        self.cluster.fill(role, SHAPE[role] + 1)
        newest = self.cluster.take(role, in_role(self.cluster.settle(), role)[-1])
        assert "1 will drain" in self.cluster.commands.run("scale", self.cluster.address, f"--{role}s", SHAPE[role]).out
        newest.wait()


class Soak:
    def __init__(self, commands, seed):
        self._commands, self._draw = commands, random.Random(seed)
        self._job = write_job(commands.folder / "job", ROWS, EVAL_ROWS, users=ROWS)
        self._cluster = Cluster(commands, self._job)
        self._faults = Faults(self._cluster, self._draw)
        self._began = time.monotonic()
        self._measured = {}  # Pids by role.
        self.fired, self.readings, self.checkpoints, self.hit_rates = Counter(), defaultdict(list), set(), []

    def run(self, seconds):
        kinds = list(self._faults.kinds)
        self._cluster.until(lambda status: status["samples"] >= ROWS, "the first epoch, which makes every row")
        self._play(kinds, MEASURED_FROM * seconds)
        status = self._cluster.settle()
        self._measured = {"coordinator": self._cluster.run.process.pid}
        self._measured |= {role: in_role(status, role)[0] for role in SHAPE}  # The oldest is never surplus.
        self._faults.spared = set(self._measured.values())
        self._play([kind for kind in kinds if "coordinator" not in kind], MEASURED_TO * seconds)
        self._rest()
        self._measured, self._faults.spared = {}, set()
        self._play(kinds, seconds)
        for kind in kinds:
            if not self.fired[kind]:
                self._fire(kind)
        self._cluster.settle()

    def _play(self, kinds, until):
        deck = []
        while time.monotonic() - self._began < until:
            deck = deck or self._draw.sample(kinds, len(kinds))
            self._rest()
            self._fire(deck.pop())

    def _fire(self, kind):
        status = self._cluster.settle()
        print(f"{time.monotonic() - self._began:5.0f} s, step {status['step']:>7}: {kind}", flush=True)
        self._faults.kinds[kind](status)
        self.fired[kind] += 1

    def _rest(self):
        status = self._cluster.settle()
        self.checkpoints.add(status["checkpoint"])
        self.hit_rates += [each["hit_rate"] for each in status["members"] if each.get("shards")]
        for _ in range(REST_SECONDS):
            time.sleep(1)
            if self._measured:
                self._measure()

    def _measure(self):
        for role, pid in self._measured.items():
            for kind, value in use_of(pid).items():
                self.readings[role, kind].append(value)
        folder = self._commands.folder
        self.readings["all servers", "disk in MiB"].append(disk_use(folder / "disks"))
        records = ("metrics.jsonl", "train.log", "events.out")  # They are meant to grow.
        self.readings["run folder", "disk in MiB"].append(disk_use(folder / "run", but=records))

    def finish(self):
        """Stops the job and resumes it to the end of an epoch. Returns whether each claim holds."""
        run = self._cluster.run
        run.process.signal(signal.SIGINT)
        epochs = run.wait(130).summary()["samples"] // ROWS + 2
        scored = [record["samples"] for record in run.records("eval")]
        summary = self._commands.train(self._job, SETTINGS | {"train.epochs": epochs}, "--resume").summary()
        self._commands.run("checkpoint", "verify", run.folder)
        keys = count_keys(self._job.parent / "train.csv")
        checkpoints, hit_rate = len(self.checkpoints - {None}), statistics.median(self.hit_rates)
        claims = {
            f"{summary['samples']} samples in {epochs} epochs of {ROWS}": summary["samples"] == epochs * ROWS,
            f"{summary['rows']} rows for {keys} keys": summary["rows"] == keys,
            f"{len(scored)} evaluations, each of {EVAL_ROWS} examples": set(scored) == {EVAL_ROWS},
            f"at least {checkpoints} checkpoints": checkpoints > 1,
            f"state beyond memory: the servers' median hit rate is {hit_rate:.2f}": hit_rate < 0.9,
            **{f"{self.fired[kind]} times: {kind}": self.fired[kind] > 0 for kind in self._faults.kinds},
        }
        for (whose, kind), readings in self.readings.items():
            early, late = levels(readings)
            claims[f"{whose}, {kind}: {early:.1f}, then {late:.1f}"] = is_flat(kind, readings)
        return claims


def main():
    parser = argparse.ArgumentParser(prog="./run soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=45, help="at least 1 (default: 45)")
    parser.add_argument("--seed", type=int, default=1, help="(default: 1)")
    arguments = parser.parse_args()
    if not 1 <= arguments.minutes < float("inf"):
        parser.error("--minutes must be at least 1")
    folder = ROOT / "build/soak"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    print(f"The logs and every reading go to {folder}.", flush=True)
    with Cistern(folder) as commands:
        soak = Soak(commands, arguments.seed)
        try:
            soak.run(60 * arguments.minutes)
        finally:
            readings = {", ".join(names): values for names, values in soak.readings.items()}
            (folder / "readings.json").write_text(json.dumps(readings))
        claims = soak.finish()
    for claim, holds in claims.items():
        print(f"{'ok' if holds else 'FAILED':<7}{claim}")
    return 0 if all(claims.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

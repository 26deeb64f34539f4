"""A coordinator without a job and its servers, as a service that stands while clients come and go."""

import contextlib
import itertools
import json
import re
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from footprint import files_under, memory_of
from harness import overrides, wait_until

import cistern as library

SGD = {"type": "sgd", "lr": 1}
KEYS = np.arange(64)  # Enough to reach every server.
OFTEN = {"checkpoint.every": "200ms"}
NEVER = {"checkpoint.every": "0s"}


class Service:
    """Starts each role again with the same words and at the same address, as a supervisor does."""

    def __init__(self, cistern, servers, settings):
        self._cistern = cistern
        self._words = ["--resume", *overrides({"cluster.servers": servers, "cluster.shards": 8} | settings)]
        self.run = cistern.start_coordinator(*self._words)
        self.address = self.run.address()
        self.servers = [cistern.start_member("server", self.address) for _ in range(servers)]
        self.await_calm()
        by_pid = {member["pid"]: member["address"] for member in self.members("server")}
        self._addresses = [by_pid[server.pid] for server in self.servers]

    def start_coordinator(self):
        self.run = self._cistern.start_coordinator(*self._words, listen=self.address)
        self.run.address()

    def start_server(self, place):
        words = ["server", "--coordinator", self.address, "--threads", 1, "--listen", self._addresses[place]]
        self.servers[place] = self._cistern.start(*words)

    def restart(self, number, coordinator=False, servers=()):
        ending = [self.run.process] * coordinator + [self.servers[place] for place in servers]
        for process in ending:
            process.signal(number)
        for process in ending:
            process.wait(None)
        if coordinator and number == signal.SIGTERM:  # It has told all its servers to leave.
            servers = range(len(self.servers))
            for server in self.servers:
                server.wait(None)
        if coordinator:
            self.start_coordinator()
        for place in servers:
            self.start_server(place)
        return self.await_calm()

    def await_calm(self):
        def is_calm(status):
            serving = {member["pid"] for member in status["members"] if member["state"] == "serving"}
            all_serve = serving == {server.pid for server in self.servers}
            return status["state"] == "serving" and not status["moves_left"] and all_serve

        return self.run.wait_for(is_calm, "all servers to serve")

    def members(self, role):
        return [each for each in self.run.status()["members"] if each["role"] == role and each["state"] != "lost"]

    def connect(self):
        return library.connect(self.address)

    def tables(self, command, *arguments, **options):
        return self._cistern.run("tables", command, self.address, *arguments, **options)

    def checkpoints(self):
        return re.findall(r"checkpoint of step \d+: (.*)", self.run.process.err)

    @contextlib.contextmanager
    def saved(self):
        """Waits, afterwards, for a checkpoint that was begun after all that was done within."""
        yield
        with self.connect() as client:
            for _ in range(2):  # The first may have been under way.
                seen = len(self.checkpoints())
                client.table("mark", 1)
                client.drop("mark")
                self.run.process.until(lambda seen=seen: len(self.checkpoints()) > seen, "a checkpoint")


def counter(client, name, dim=1):
    return client.table(name, dim, optimizer=SGD, init="zeros")


def add(table, amount=1, keys=KEYS):
    return table.push(keys, np.full((len(keys), table.dim), -amount, np.float32))


def values(table):
    return set(table.pull(KEYS).ravel().tolist())


def contents(client):
    return {
        name: values(each) if isinstance(each, library.Table) else set(each.pull().ravel().tolist())
        for name, each in client.declared().items()
    }


def bytes_under(folder):
    return sum(file.st_size for path, file in files_under(folder).items() if path.suffix == ".sst")


def test_settings_come_from_a_file_of_their_own_or_from_set(cistern):
    (cistern.folder / "shop.yaml").write_text("cluster: {servers: 2, shards: 6}\ncheckpoint: {every: 1h, keep: 2}\n")
    run = cistern.start_coordinator("shop.yaml", "--set", "cluster.replicas=2")
    for _ in range(2):
        cistern.start_member("server", run.address())
    status = run.wait_for(lambda status: status["state"] == "serving" and not status["moves_left"], "the backups")
    assert status["name"] == "shop"
    assert [(member["shards"], member["backups"]) for member in status["members"]] == [(3, 3)] * 2

    def refusal(setting):
        return cistern.run("coordinator", "--out", "other", "--set", setting, expect=2).err

    assert "needs a job file" in refusal("train.epochs=2")
    assert "checkpoint.every" in refusal("checkpoint.evry=1m")
    assert "raise cluster.servers" in refusal("cluster.replicas=2")


def test_the_command_lists_creates_and_drops(cistern):
    service = Service(cistern, 1, NEVER)
    assert service.tables("list", "--json").json() == []
    for _ in range(2):
        service.tables("create", "users", "--dim", 3, "--optimizer", "sgd", "--with", "lr=1", "--init", "zeros")
    service.tables("create", "bias \x1b[2J", "--shape", "2,5", "--init", "0.5")
    with service.connect() as client:
        add(counter(client, "users", 3)).result()
        assert contents(client) == {"users": {1}, "bias \x1b[2J": {0.5}}
    bias, users = cistern.run("tables", "list", "run", "--json").json()
    assert (bias["kind"], bias["shape"], bias["optimizer"]["type"]) == ("tensor", [2, 5], "adam")
    assert (users["name"], users["dim"], users["rows"], users["optimizer"]["lr"]) == ("users", 3, 64, 1)
    text = service.tables("list").out
    assert "users: table of 64 rows of 3, sgd" in text and "\x1b" not in text

    assert "its dim is 3, not 4" in service.tables("create", "users", "--dim", 4, expect=2).err
    assert "--dim" in service.tables("create", "x", expect=2).err
    assert "KEY=NUMBER" in service.tables("create", "x", "--dim", 1, "--with", "lr", expect=2).err
    cistern.run("tables", "drop", "users", env={"CISTERN_COORDINATOR": service.address})
    assert "no table or tensor 'users'" in service.tables("drop", "users", expect=2).err
    service.tables("drop", "users", "--missing-ok")
    assert [each["kind"] for each in service.tables("list", "--json").json()] == ["tensor"]


def test_a_jobs_tables_cannot_be_dropped(cistern, job):
    run = cistern.start_coordinator(job)
    cistern.start_member("server", run.address())
    assert "as long as it does" in cistern.run("tables", "drop", "run", "user", expect=2).err
    assert "user: table" in cistern.run("tables", "list", "run").out


def test_handles_of_a_dropped_table_fail_and_never_reach_its_successor():
    with library.local(servers=2) as owner, library.connect(owner.address) as other:
        old, kept, tensor = counter(other, "t"), counter(other, "kept"), other.tensor("w", np.ones(3, np.float32))
        add(old).result()
        with other.snapshot() as snapshot:
            owner.drop("t")
            owner.drop("w")
            with pytest.raises(library.Dropped):
                old.pull(KEYS, snapshot=snapshot)
        new = counter(owner, "t")
        assert (new.size(), values(new)) == (0, {0})
        ones = np.ones((len(KEYS), 1), np.float32)
        both = [(kept, KEYS, ones), (old, KEYS, ones)]
        for use in (old.size, tensor.pull, lambda: old.pull(KEYS), lambda: add(old), lambda: other.push(rows=both)):
            with pytest.raises(library.Dropped, match="has been dropped; declare it again"):
                use()
        add(kept).result()
        other.tensor("w", np.full((2, 2), 5, np.float32))
        assert contents(other) == {"t": {0}, "kept": {1}, "w": {5}}
        with pytest.raises(library.Dropped, match="no table or tensor 'u'"):
            owner.drop("u")
        owner.drop("u", missing_ok=True)


def test_requests_in_flight_go_on_without_the_dropped_table(cistern):
    service = Service(cistern, 2, NEVER)
    with service.connect() as client:
        kept, doomed = counter(client, "kept"), counter(client, "doomed", 5)
        tensor = client.tensor("w", np.zeros(5000, np.float32))
        service.servers[0].signal(signal.SIGSTOP)
        rows = [(table, KEYS, -np.ones((len(KEYS), table.dim), np.float32)) for table in (kept, doomed)]
        plain = client.push(rows=rows, rates={doomed: 2})
        reading = client.push(rows=rows, into={tensor: np.empty(5000, np.float32)})
        pull = doomed.pull_async(KEYS)
        client.drop("doomed")
        client.drop("w")
        successor = counter(client, "doomed", 2)
        service.servers[0].signal(signal.SIGCONT)
        assert plain.result().applied
        for future in (reading, pull):
            with pytest.raises(library.Dropped):
                future.result()
        client.flush()
        assert (values(kept), successor.size()) == ({2}, 0)


class Churn:
    """One client pushes to `kept` and to whatever is called `passing`, which another drops and creates all the time."""

    def __init__(self, service):
        self._service, self._stop, self._errors = service, threading.Event(), []
        self.pushes = self.drops = 0
        self._threads = [threading.Thread(target=self._guard, args=[work]) for work in (self._push, self._drop)]

    def _guard(self, work):
        try:
            with self._service.connect() as client:
                work(client)
        except Exception as error:
            self._errors.append(error)

    def _push(self, client):
        kept = counter(client, "kept")
        while not self._stop.wait(0.002):
            tables = [kept, *(each for name, each in client.declared().items() if name == "passing")]
            with contextlib.suppress(library.Dropped):
                # Each place gets its table's width, so that a push which reached the wrong table would show.
                client.push(
                    rows=[(each, KEYS, np.full((len(KEYS), each.dim), -each.dim, np.float32)) for each in tables]
                )
                self.pushes += 1

    def _drop(self, client):
        for dim in itertools.cycle((5, 7, 11)):
            table = counter(client, "passing", dim)
            if self._stop.wait(0.02):
                return
            assert all(value % dim == 0 for value in values(table))
            client.drop("passing")
            self.drops += 1

    def go_on(self, drops=10):
        goal = (self.drops + drops, self.pushes + drops)
        wait_until(lambda: self._errors or (self.drops >= goal[0] and self.pushes >= goal[1]), "drops and pushes")
        assert not self._errors

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        assert not self._errors


def test_drops_among_pushes_checkpoints_moves_a_failover_and_a_new_coordinator(cistern):
    service = Service(cistern, 2, {"checkpoint.every": "500ms", "cluster.replicas": 2})
    with Churn(service) as churn:
        churn.go_on()
        service.servers.append(cistern.start_member("server", service.address))
        service.await_calm()
        churn.go_on()
        setbacks = service.restart(signal.SIGKILL, servers=[0])["setbacks"]
        assert setbacks["failovers"] > 0 and setbacks["rollbacks"] == 0
        churn.go_on()
        assert service.restart(signal.SIGKILL, coordinator=True)["setbacks"]["coordinator_restarts"] == 1
        churn.go_on()
    with service.connect() as client:
        assert values(counter(client, "kept")) == {churn.pushes}
    cistern.run("checkpoint", "verify", "run")


def test_a_drop_frees_memory_and_disk_on_servers_and_backups(cistern):
    settings = {"cluster.replicas": 2, "checkpoint.keep": 1}
    service = Service(cistern, 2, OFTEN | settings)
    size = 48 * 2**20
    with service.connect() as client:
        add(counter(client, "kept"))
        big = counter(client, "big", 256)
        with service.saved():
            for keys in np.arange(size // 1024).reshape(-1, 1024):
                add(big, keys=keys).result()
        full = [memory_of(server.pid) for server in service.servers]
        assert bytes_under(cistern.temporary) > 2 * size and bytes_under(service.run.folder) > size
        client.drop("big")
        for server, before in zip(service.servers, full, strict=True):
            server.until(lambda pid=server.pid, before=before: memory_of(pid) < before - 0.9 * size, "memory")
        wait_until(lambda: bytes_under(cistern.folder) < size / 100, "the disks and the checkpoint to shrink")
        assert contents(client) == {"kept": {1}}


def test_the_timer_writes_a_checkpoint_only_after_a_change(cistern):
    service = Service(cistern, 1, {"checkpoint.every": "50ms"})

    def tables_saved():
        with contextlib.suppress(library.Error, OSError):  # It may just be replacing that checkpoint.
            return {name: len(rows) for name, rows in library.open_checkpoint(service.run.folder).tables.items()}

    def assert_quiet():
        # Only a stretch without any shows that none is due; one may still follow from the last change.
        for _ in range(4):
            seen = len(service.checkpoints())
            time.sleep(0.7)
            if len(service.checkpoints()) == seen:
                return
        pytest.fail(f"it goes on writing checkpoints:\n{service.run.process.err}")

    assert_quiet()
    assert not service.checkpoints()
    with service.connect() as client:
        table = counter(client, "t")
        wait_until(lambda: tables_saved() == {"t": 0}, "a checkpoint with the table")
        add(table)
        wait_until(lambda: tables_saved() == {"t": len(KEYS)}, "a checkpoint with the push")
        client.drop("t")
        wait_until(lambda: tables_saved() == {}, "a checkpoint without the table")
        assert_quiet()


def test_a_stop_of_any_or_all_roles_loses_nothing(cistern):
    service = Service(cistern, 2, NEVER)
    expected = {}
    for turn, (coordinator, servers) in enumerate([(False, [0]), (False, [0, 1]), (True, []), (True, [0, 1])]):
        with service.connect() as client:
            client.drop(f"table {turn - 2}", missing_ok=True)
            expected.pop(f"table {turn - 2}", None)
            add(counter(client, f"table {turn}", 1 + turn), 1 + turn)
            client.tensor(f"tensor {turn}", np.full(3000, 7, np.float32))
            expected |= {f"table {turn}": {1 + turn}, f"tensor {turn}": {7}}
        assert service.restart(signal.SIGTERM, coordinator, servers)["setbacks"]["rollbacks"] == 0
        with service.connect() as client:
            assert contents(client) == expected


@pytest.mark.parametrize("stopped", ["coordinator", "server"])
def test_the_last_checkpoint_has_every_push_that_was_acknowledged(cistern, stopped):
    service = Service(cistern, 1, NEVER)
    script = """
import sys, numpy as np, cistern
table = cistern.connect(sys.argv[1]).table("t", 1, optimizer={"type": "sgd", "lr": 1}, init="zeros")
while True:
    try:
        table.push(np.arange(64), -np.ones((64, 1), np.float32)).result()
    except cistern.Error as error:
        sys.exit(type(error).__name__)
    print("acknowledged", flush=True)
"""
    pusher = cistern.start("-c", script, service.address, binary=sys.executable)
    pusher.until(lambda: pusher.out.count("\n") > 20, "pushes")
    service.restart(signal.SIGTERM, stopped == "coordinator", [0] * (stopped == "server"))
    result = pusher.wait(1)
    assert ("Ended" if stopped == "coordinator" else "WentBack") in result.err
    with service.connect() as client:
        assert values(counter(client, "t")) - {result.out.count("\n") + more for more in (0, 1)} == set()


@pytest.mark.parametrize("coordinator", [False, True], ids=["servers", "all"])
def test_a_kill_loses_the_pushes_since_the_checkpoint_but_no_create_or_drop(cistern, coordinator):
    service = Service(cistern, 2, NEVER)
    with service.connect() as client:
        for name in ("dropped", "kept", "renewed", "reshaped"):
            add(counter(client, name))
    service.restart(signal.SIGTERM, coordinator=True)
    with service.connect() as client:
        for name in ("dropped", "renewed", "reshaped"):
            client.drop(name)
        for table in (counter(client, "kept"), counter(client, "renewed"), counter(client, "reshaped", 9)):
            add(table, 5)
        add(counter(client, "new"))
    for _ in range(1 if coordinator else 4):  # A job gives up after so many without a step.
        service.restart(signal.SIGKILL, coordinator, [0, 1])
    with service.connect() as client:
        assert contents(client) == {"kept": {1}, "renewed": {0}, "reshaped": {0}, "new": {0}}
    assert ("goes back an unknown number of steps" in service.run.process.err) == coordinator


def test_tables_that_no_checkpoint_has_are_not_forgotten_for_want_of_resume(cistern):
    service = Service(cistern, 1, NEVER)
    service.tables("create", "young", "--dim", 2)
    service.run.process.signal(signal.SIGKILL)
    service.run.wait(None)
    assert not service.checkpoints()
    assert "holds the tables of a service; add --resume" in cistern.run("coordinator", "--out", "run", expect=2).err
    service.start_coordinator()
    service.await_calm()
    assert "young" in service.tables("list").out


def test_a_drop_outlasts_a_coordinator_that_is_stopped_while_it_has_no_servers(cistern):
    service = Service(cistern, 1, NEVER | {"cluster.member_timeout": "1s"})
    with service.connect() as client:
        add(counter(client, "dropped"))
    service.restart(signal.SIGTERM, coordinator=True)
    service.tables("drop", "dropped")
    service.servers[0].signal(signal.SIGKILL)
    service.run.wait_for(lambda status: status["state"] == "waiting", "the server to be given up")
    service.restart(signal.SIGTERM, coordinator=True)
    assert service.tables("list", "--json").json() == []


def test_a_new_coordinator_makes_up_for_the_checkpoint_in_progress(cistern):
    service = Service(cistern, 1, {"checkpoint.every": "0s", "checkpoint.every_steps": 5})
    with service.connect() as client:
        table = counter(client, "t")
        for _ in range(4):
            add(table).result()
        service.run.process.signal(signal.SIGSTOP)
        add(table).result()
        (service.run.folder / "checkpoints/step-0000000004").mkdir(parents=True)  # As one that was just begun.
        service.restart(signal.SIGKILL, coordinator=True)
        service.run.process.until(service.checkpoints, "a checkpoint")
    assert [path.name for path in (service.run.folder / "checkpoints").iterdir()] == ["step-0000000005"]


def test_clients_and_tables_that_come_and_go_leave_nothing_behind(cistern):
    service = Service(cistern, 1, OFTEN | {"cluster.member_timeout": "2s"})

    def sizes(rounds):
        with service.saved():
            for turn in range(rounds):
                client = service.connect()
                if turn % 2 == 0:  # The others leave gaps among the streams.
                    add(counter(client, "kept")).result()
                client.close("it failed" if turn % 3 == 0 else "", "job")
        manifest = Path(service.checkpoints()[-1]) / "manifest"
        return manifest.stat().st_size, len(service.run.status()["members"])

    (manifest, _), (later_manifest, members) = sizes(6), sizes(90)
    assert later_manifest <= manifest + 64
    assert members <= 1 + 16 + 1
    service.run.process.signal(signal.SIGTERM)
    summary = service.run.wait(128 + signal.SIGTERM).summary()
    assert summary["steps"] == 48 and len(summary["members"]) <= 1 + 16
    assert service.run.log().count("joined") == 1
    assert (service.run.folder / "metrics.jsonl").stat().st_size == 0


@pytest.mark.long
def test_memory_and_state_stay_flat_over_thousands_of_tables(cistern):
    service = Service(cistern, 2, {"checkpoint.every": "1s", "cluster.replicas": 2})

    def sizes(client, rounds):
        for turn in range(rounds):
            add(counter(client, f"table {turn}", 1 + turn % 50))
            client.drop(f"table {turn}")
        pids = [service.run.process.pid, *(server.pid for server in service.servers)]
        return (service.run.folder / "coordinator.state").stat().st_size, [memory_of(pid) for pid in pids]

    with service.connect() as client:
        (state, memory), (later_state, later_memory) = sizes(client, 1000), sizes(client, 3000)
    print(json.dumps([state, later_state, memory, later_memory]))
    assert later_state < 3 * state  # Without reuse it would be four times as large.
    assert all(later < before + 16 * 2**20 for before, later in zip(memory, later_memory, strict=True))

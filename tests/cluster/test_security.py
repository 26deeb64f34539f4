"""What docs/security.md promises, against real processes on loopback."""

import contextlib
import itertools
import os
import random
import re
import resource
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import raw_peers as peers
import zmq
from footprint import MIB, memory_of, open_files
from harness import BINARY, ENDLESS, Cistern, Run, overrides, roles, wait_until
from raw_peers import ask, header, read
from test_entries import write_entry_job

import cistern as library

IDS = np.arange(64, dtype=np.uint64)
SGD = {"type": "sgd", "lr": 1}
NOBODY = 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Folders: the cluster's, a client's, a revoked client's, and another cluster's."""
    folder = tmp_path_factory.mktemp("keys")
    with Cistern(folder) as commands:
        for name in ("cluster", "other"):
            commands.run("keygen", name)
        for name in ("client", "revoked"):
            commands.run("keygen", "cluster", "--client", name, "--out", name)
        commands.run("keygen", "cluster", "--revoke", "revoked")
    return SimpleNamespace(**{name: folder / name for name in ("cluster", "other", "client", "revoked")})


def listens_at(process):
    return process.until(lambda: re.search(r"listening on (\S+),", process.err), "it to listen")[1]


def start_coordinator(cistern, *words):
    return Run(cistern, cistern.folder / "run", cistern.start("coordinator", "--out", "run", *words))


class Service:
    """A coordinator and a server, with the table `ones`. `access` is `keys`, `user` or `insecure`."""

    def __init__(self, cistern, keys, access="keys", server_words=(), on_listening=None):
        self.words = {"keys": ["--keys", keys.cluster], "user": [], "insecure": ["--insecure"]}[access]
        self.keys = keys.client if access == "keys" else None
        self._cistern, self._insecure = cistern, access == "insecure"
        self.coordinator = start_coordinator(cistern, *self.words).process
        self.address = listens_at(self.coordinator)
        self.server = cistern.start("server", "--coordinator", self.address, "--threads", 1, *self.words, *server_words)
        self.server_address = listens_at(self.server)
        if on_listening:
            on_listening(self.server_address)
        self.roles = {self.address: self.coordinator, self.server_address: self.server}
        self.release = cistern.run("--version").out.split()[1]
        self.assert_works("ones")

    def connect(self, address=None):
        return library.connect(address or self.address, keys=self.keys, insecure=self._insecure, connect_timeout=120)

    def status(self):
        return self._cistern.run("status", self.address, "--json", *self.words).json()

    def assert_works(self, name="afterwards"):
        with self.connect() as client:
            table = client.table(name, 16, optimizer=SGD, init="zeros")
            table.push(IDS, -np.ones((len(IDS), 16), np.float32)).result()
            assert (table.pull(IDS) == 1).all()
        assert self.coordinator.running() and self.server.running()

    def ones(self):
        with self.connect() as client:
            return set(client.declared()["ones"].pull(IDS).ravel().tolist())

    def heartbeat(self, **fields):
        identity = {"token": 77, "sequence": 1, "role": peers.CLIENT, "release": self.release}
        return [header(heartbeat=identity | fields)]

    def requests(self, ids=IDS):
        """A pull and a push for `ones`, as a client that has joined would send them."""
        directive = read(ask(self.address, self.keys, *self.heartbeat()))["directive"]
        view = directive["view"]
        stamp = {"incarnation": view["incarnation"], "epoch": view["epoch"], "viewVersion": view["version"]}
        segments = [{"table": 0, "count": len(ids)}]
        push = {"stamp": stamp, "split": 1, "parts": [{"segments": segments}]}
        return (
            [header(pull={"stamp": stamp, "segments": segments}), ids.tobytes()],
            [header(push=push), ids.tobytes(), np.full((len(ids), 16), -1, np.float32).tobytes()],
        )


def listening_ports(pid):
    """HOST:PORT of each TCP socket on which the process listens, with IPv6 hosts as the kernel spells them."""
    own = open_files(pid)
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    found = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    return [f"{'127.0.0.1' if host == '0100007F' else host}:{int(port, 16)}" for host, port in found]


# Who gets in.


def test_roles_listen_on_loopback_and_elsewhere_only_when_told_how(cistern, keys):
    for address, process in Service(cistern, keys, "user").roles.items():
        assert address.startswith("127.0.0.1:") and listening_ports(process.pid) == [address]
    for role in (["coordinator", "--out", "other"], ["server", "--coordinator", "127.0.0.1:1"]):
        refusal = cistern.run(*role, "--listen", "0.0.0.0:0", expect=2).err
        assert "--keys" in refusal and "--insecure" in refusal
        assert "a client's key" in cistern.run(*role, "--keys", keys.client, expect=2).err
    assert not (cistern.folder / "other").exists()


def test_each_damaged_key_of_a_client_is_named_once(cistern, tmp_path):
    cistern.run("keygen", "damaged")
    (tmp_path / "damaged/bob.client").write_text("no key")
    coordinator = start_coordinator(cistern, "--listen", "127.0.0.1:0", "--keys", "damaged").process
    coordinator.until(lambda: "bob.client holds no key" in coordinator.err, "the warning at the start")
    (tmp_path / "damaged/eve.client").write_text("no key")
    coordinator.until(lambda: "eve.client holds no key" in coordinator.err, "the warning on a later reading")
    assert coordinator.err.count("bob.client") == 1


@pytest.mark.parametrize("access", ["--keys DIR", "--insecure"])
def test_the_command_for_a_missing_server_would_be_let_in(cistern, keys, access):
    words = [keys.cluster if word == "DIR" else word for word in access.split()]
    coordinator = start_coordinator(cistern, "--listen", "127.0.0.1:0", *words).process
    address = listens_at(coordinator)
    command = f"`cistern server --coordinator {address} {access}`"
    wait_until(lambda: command in cistern.run("status", address, *words).out, command)


def test_callers_cannot_use_up_the_open_files(cistern):
    limited = ["-c", 'ulimit -Sn 64; ulimit -Hn 150; exec "$@"', "-", cistern.binary]
    coordinator = cistern.start(*limited, "coordinator", "--out", "run", "--listen", "127.0.0.1:0", binary="/bin/bash")
    address = listens_at(coordinator)
    assert resource.prlimit(coordinator.pid, resource.RLIMIT_NOFILE) == (150, 150)
    with contextlib.ExitStack() as stack:
        for _ in range(150):
            stack.enter_context(peers.connect(address))
        coordinator.until(lambda: "too many open files" in coordinator.err, "a caller to be turned away")
    assert cistern.run("status", address, "--json").json()["step"] == 0


def test_a_client_without_an_allowed_key_gets_nothing_and_changes_nothing(cistern, keys):
    service = Service(cistern, keys)
    pull, push = service.requests()
    stop = [header(exited={"fatal": True, "cause": "planted"})]
    drop = service.heartbeat(token=78, client={"dropName": "ones"})
    to_coordinator = [[header(status=None)], service.heartbeat(token=79), drop, stop]
    strangers = [None, keys.other, keys.revoked]
    commands = [
        cistern.start("tables", "drop", service.address, "ones", *(["--keys", folder] if folder else []))
        for folder in strangers
    ]
    for folder in strangers:
        assert [ask(service.address, folder, *frames) for frames in to_coordinator] == [None] * 4
        assert [ask(service.server_address, folder, *frames) for frames in (pull, push)] == [None] * 2
        with pytest.raises(library.Unreachable):
            library.connect(service.address, keys=folder, connect_timeout=0.5)
    assert [command.wait(1).out for command in commands] == [""] * 3
    assert service.ones() == {1}
    assert all("turned away a caller from 127.0.0.1" in process.err for process in service.roles.values())

    # With a key, the same messages do all that.
    assert ask(service.server_address, keys.client, *pull)[1] == np.ones((len(IDS), 16), np.float32).tobytes()
    assert read(ask(service.server_address, keys.client, *push))["reply"]["status"] == "ok"
    assert service.ones() == {2}
    ask(service.address, keys.cluster, *stop)
    assert "planted" in service.coordinator.wait(1).err


def test_a_clients_key_cannot_act_as_a_server_or_launcher(cistern, keys):
    service = Service(cistern, keys)
    with peers.caller(service.address, keys.client) as dealer:
        dealer.send_multipart(service.heartbeat(role=peers.SERVER, address=service.server_address))
        service.coordinator.until(lambda: "it acts as a server" in service.coordinator.err, "the refusal")
    for address, message in {
        service.address: {"exited": {"fatal": True}},
        service.server_address: {"forward": {}},
    }.items():
        reply = read(ask(address, keys.client, header(**message)))["reply"]
        assert reply["status"] == "refused" and "a client's key cannot" in reply["text"]
    assert [member["role"] for member in service.status()["members"]].count("server") == 1
    service.assert_works()


@pytest.mark.parametrize("access", ["keys", "insecure"])
def test_only_keys_hide_what_travels(cistern, keys, access):
    with peers.Tap() as to_coordinator, peers.Tap() as to_server:
        words = ["--advertise", to_server.address]
        service = Service(cistern, keys, access, words, lambda address: setattr(to_server, "target", address))
        to_coordinator.target = service.address
        with service.connect(to_coordinator.address) as client:
            assert (client.declared()["ones"].pull(IDS) == 1).all()
    assert min(len(to_coordinator.seen), len(to_server.seen)) > 500
    visible = [b"ones" in to_coordinator.seen, IDS.tobytes() in to_server.seen]
    assert visible == [access == "insecure"] * 2


@pytest.mark.parametrize("kind", ["entries", "gpus"])
def test_a_workers_children_and_groups_use_its_key(tmp_path, keys, job, kind):
    """Python entries, and GPU work that an evaluator starts, connect by themselves. The servers take only keys."""
    emulated = (BINARY.with_name("cistern-emulated"), {"CISTERN_EMULATED_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0,1"})
    with Cistern(tmp_path, *(emulated if kind == "gpus" else ())) as cistern:
        job = job if kind == "gpus" else write_entry_job(tmp_path / "code")
        run = start_coordinator(cistern, job, "--keys", keys.cluster, *overrides({"train.max_steps": 10}))
        members = [cistern.start_member("server", run.address(), "--keys", keys.cluster)]
        for address in (run.address(), listens_at(members[0])):
            assert ask(address, None, header(status=None)) is None
        for role, gpus in {"evaluator": "cuda:0", "trainer": "cuda:0,1"}.items():
            devices = gpus if kind == "gpus" else "cpu"
            members.append(cistern.start_member(role, run.address(), "--keys", keys.client, "--devices", devices))
        summary = run.wait().summary()
        assert (summary["steps"], summary["eval"]["step"]) == (10, 10)
        for member in members:
            member.wait()


# It reads its modules first, since another user may not be able to.
AS_USER = f"""
import os, sys, zmq, cistern, encodings.idna, zmq.utils.monitor
sys.path.insert(0, {str(Path(__file__).parent)!r})
from raw_peers import *
os.setuid(int(sys.argv[1]))
"""
KNOCK = """
for address in sys.argv[2:]:
    for way in (address, f"ipc://@cistern-{address}"):
        print(ask(way, None, header(status=None)) is not None)
try:
    cistern.connect(sys.argv[2], insecure=True, connect_timeout=2 if os.getuid() else 120).close()
    print(True)
except cistern.Unreachable:
    print(False)
"""
POSE = """
with zmq_socket(zmq.ROUTER) as router:
    print(listen(router), flush=True)
    print(*read(router.recv_multipart()[1:]), flush=True)
"""


@needs_root
def test_another_user_cannot_join_a_local_job(cistern, job):
    # Whatever its environment says, a local job is for its own user.
    run = cistern.start_training(job, roles(1, 1, 1) | ENDLESS, env={"CISTERN_INSECURE": "1"})
    run.wait_for_step(1)
    ports = {role: listening_ports(*run.pids(role)) for role in ("coordinator", "server", "trainer", "evaluator")}
    assert [len(each) for each in ports.values()] == [1, 1, 0, 0] and not listening_ports(run.process.pid)
    for user, gets_in in {NOBODY: "False", 0: "True"}.items():
        words = ["-c", AS_USER + KNOCK, user, *ports["coordinator"], *ports["server"]]
        assert cistern.run(*words, binary=sys.executable).out.split() == [gets_in] * 5


@needs_root
def test_nothing_is_said_to_another_users_port(cistern):
    impostor = cistern.start("-c", AS_USER + POSE, NOBODY, binary=sys.executable)
    address = impostor.until(lambda: impostor.out.strip(), "its address")
    with pytest.raises(library.Unreachable):
        library.connect(address, connect_timeout=2)
    assert impostor.out.strip() == address
    cistern.start("status", address, "--insecure")
    assert "status" in impostor.wait().out


# Bad frames, slow clients and memory.


def send_raw(address, content):
    """Returns once the other side has read it, or has hung up."""
    with peers.connect(address) as connection, contextlib.suppress(OSError):
        connection.sendall(content)
        connection.shutdown(1)
        while connection.recv(1 << 16):
            pass


@pytest.mark.parametrize("access", ["keys", "user", "insecure"])
def test_cut_oversized_and_random_frames_crash_no_listener(cistern, keys, access):
    service, draw = Service(cistern, keys, access), random.Random(1)
    valid = [*service.requests(), service.heartbeat(), [header(status=None)], [header(survey=0)]]
    hello = peers.greeting(b"CURVE") + b"\4\xc8\5HELLO\1\0" + bytes(192)
    whole = peers.KEYLESS_HANDSHAKE + peers.long_frame(len(valid[3][0])) + valid[3][0]
    streams = [stream[:size] for stream in (hello, whole) for size in range(0, len(stream), 7)]
    for start in (b"", peers.greeting(b"CURVE"), peers.greeting(b"NULL"), peers.KEYLESS_HANDSHAKE):
        streams += [start + draw.randbytes(draw.randrange(2000)) for _ in range(10)]
        sizes = itertools.product([2**31 + 1, 2**63, 2**64 - 1], [0, 4])
        streams += [start + peers.long_frame(size, flags) + bytes(1000) for size, flags in sizes]
    for address, process in service.roles.items():
        for stream in streams:
            send_raw(address, stream)
        if service.keys:
            assert ask(address, service.keys, bytes(peers.PIECE + 1)) is None
        with peers.caller(address, service.keys) as dealer:
            for frames in valid * 20:
                for garbled in peers.garble(frames, draw):
                    dealer.send_multipart(garbled)
            process.until(lambda process=process: "dropped a message from" in process.err, "a complaint")
            await_earlier_messages(dealer)
    assert service.ones() == {1}
    service.assert_works()


def await_earlier_messages(dealer):
    while True:  # An answer is dropped while too many wait.
        dealer.send(header(request=99, status=None))
        while dealer.poll(200):
            with peers.PROTOCOL.Envelope.from_bytes(dealer.recv_multipart()[0]) as answer:
                if answer.request == 99:
                    return


def test_damaged_requests_under_a_clients_key_end_no_role(cistern, keys):
    service, draw = Service(cistern, keys), random.Random(2)
    table = {"name": "declared", "dim": 4, "optimizer": {"type": "sgd", "lr": 1, "schedule": {"decaySteps": 1}}}
    heartbeats = [service.heartbeat(token=token, declarations=[table]) for token in range(100, 400)]
    for address, messages in {service.address: heartbeats, service.server_address: service.requests() * 500}.items():
        with peers.caller(address, keys.client) as dealer:
            for message in messages:
                frames = [bytearray(frame) for frame in message]
                for _ in range(draw.randint(1, 3)):
                    frame = draw.choice([frames[0], *frames])
                    frame[draw.randrange(len(frame))] = draw.choice([0, 1, 0x7F, 0x80, 0xFF, draw.randrange(256)])
                dealer.send_multipart(frames)
            await_earlier_messages(dealer)
    assert len(service.status()["members"]) > 50
    service.assert_works()


def test_cut_oversized_and_random_answers_crash_no_member(cistern, keys, job):
    """Servers, trainers and evaluators get them from both a coordinator and a server, and the job stays exact."""
    draw, meddled = random.Random(3), set()

    def meddle(answer):
        message = read(answer)
        whom = message["directive"]["name"] if "directive" in message else "a pull" if answer[1:] else ""
        if whom and whom not in meddled:
            meddled.add(whom)
            return [[bytes(peers.PIECE + 1)]]  # It ends the connection.
        return peers.garble(answer, draw)

    with peers.Relay(keys.cluster, meddle) as to_coordinator, peers.Relay(keys.cluster, meddle) as to_server:
        run = start_coordinator(cistern, job, "--keys", keys.cluster, *overrides({"train.batch_size": 250}))
        to_coordinator.target = run.address()
        words = [to_coordinator.address, "--keys", keys.cluster]
        members = [cistern.start_member("server", *words, "--advertise", to_server.address)]
        to_server.target = listens_at(members[0])
        members += [cistern.start_member(role, *words) for role in ("evaluator", "trainer")]
        summary = run.wait().summary()
        assert all("dropped a message from" in member.wait().err for member in members)
    assert meddled == {"server-1", "trainer-1", "evaluator-1", "a pull"}
    assert (summary["samples"], summary["eval"]["samples"]) == (4000, 1000)


def test_a_slow_client_holds_up_nobody(cistern, keys):
    service = Service(cistern, keys)
    ids, asked = np.arange(1024, dtype=np.uint64), 1000
    pull, _ = service.requests(ids)
    with contextlib.ExitStack() as stack:
        for address in service.roles:  # More than may be in a handshake at once, and none goes on.
            for _ in range(200):
                stack.enter_context(peers.connect(address)).sendall(peers.greeting(b"CURVE"))
        deaf = stack.enter_context(peers.caller(service.server_address, keys.client, rcvhwm=1, rcvbuf=4096))
        for _ in range(asked):
            deaf.send_multipart(pull)

        def served():
            return next(member for member in service.status()["members"] if member["role"] == "server")["keys_served"]

        wait_until(lambda: served() >= asked * len(ids), "all its pulls to be served")
        service.assert_works()
        answers = 0
        while deaf.poll(500):
            answers += len(deaf.recv_multipart()) // 2
    assert 0 < answers < asked, "its queue was never full"


def peak_memory(process):
    return memory_of(process.pid, "VmHWM")


def crowd(address, stack, connections):
    """Opens connections that announce large frames, in each way that ZeroMQ knows, and send 1 MiB of them."""
    starts = [
        peers.KEYLESS_HANDSHAKE + peers.long_frame(2 * MIB),
        peers.greeting(b"NULL") + peers.long_frame(2 * MIB, 4),
        peers.greeting(b"CURVE") + peers.long_frame(2 * MIB, 4) + b"\5HELLO",
        peers.greeting(b"CURVE") + peers.long_frame(peers.PIECE, 4) + b"\5HELLO",
        b"\xff" + (2 * MIB).to_bytes(8, "big") + b"\0",  # The oldest version, which has no handshake.
    ]
    for start in itertools.islice(itertools.cycle(starts), connections):
        with contextlib.suppress(ConnectionError):
            stack.enter_context(peers.connect(address)).sendall(start + bytes(MIB))


def test_a_peer_without_a_key_cannot_grow_a_roles_memory(cistern, keys):
    service = Service(cistern, keys)
    for address, process in service.roles.items():
        memory_before, open_before = peak_memory(process), len(open_files(process.pid))
        with contextlib.ExitStack() as stack:
            crowd(address, stack, 300)
            for _ in range(400):
                stack.enter_context(peers.connect(address)).sendall(peers.greeting(b"CURVE") + b"\4\xc8\5HELLO")
            for folder in [keys.other, keys.revoked] * 50:  # These are behind all of those in the queue.
                assert ask(address, folder, bytes(peers.PIECE)) is None
            assert len(open_files(process.pid)) - open_before < 128 + 16
            service.assert_works(address)
        assert peak_memory(process) - memory_before < 8 * MIB


def test_under_insecure_anybody_can(cistern, keys):
    service = Service(cistern, keys, "insecure")
    before = peak_memory(service.server)
    with contextlib.ExitStack() as stack:
        crowd(service.server_address, stack, 100)
        wait_until(lambda: peak_memory(service.server) - before > 16 * MIB, "its memory to grow")


# Names and paths.


def test_names_become_no_path_command_or_log_line(cistern, keys):
    service = Service(cistern, keys)
    planted = cistern.folder / "planted"
    forged = "\n00:00:00.000 E coordinator: forged\x1b[2J"
    names = ["../planted", "../../planted", str(planted), f"$(touch {planted});`touch {planted}`", forged]
    for name in names:
        service.assert_works(name)
    ask(service.address, keys.client, *service.heartbeat(host=forged, leaving=True, blame=1, failure=forged))
    assert "\x1b" not in cistern.run("tables", "list", service.address, *service.words).out
    service.coordinator.signal(signal.SIGTERM)
    log = service.coordinator.wait(None).err
    service.server.wait(None)  # It removes its files as it leaves.
    assert "forged" in log and "\n00:00:00.000" not in log and "\x1b" not in log
    cistern.run("export", "run", "--format", "parquet", "--out", "exported")
    assert len(list((cistern.folder / "exported").glob("*.parquet"))) == len(names) + 1
    assert [path for path in cistern.folder.rglob("planted*") if path.parent.name != "exported"] == []


@pytest.mark.parametrize(
    ("part", "refusal"),
    [("allowed/anywhere", "no place for one"), ("allowed/../checkpoints/step-1/server-0", "--allow")],
    ids=["no checkpoint", "not allowed"],
)
def test_a_server_writes_only_checkpoints_and_only_where_it_is_allowed(cistern, part, refusal):
    (cistern.folder / "allowed").mkdir()
    (cistern.folder / "checkpoints/step-1").mkdir(parents=True)
    with peers.zmq_socket(zmq.ROUTER) as coordinator:
        server = cistern.start_member("server", peers.listen(coordinator), "--allow", "allowed")
        route, *frames = coordinator.recv_multipart()
        heartbeat = read(frames)["heartbeat"]
        view = {
            "version": 1,
            "incarnation": 1,
            "epoch": 1,
            "servers": [heartbeat["address"]],
            "owners": [0],
            "serverMemory": 1 << 30,
        }
        orders = {"duties": {"leads": [0]}, "pins": [{"snapshot": 1, "checkpointPart": str(cistern.folder / part)}]}
        directive = {"token": heartbeat["token"], "sequence": 1, "view": view, "server": orders}
        coordinator.send_multipart([route, header(directive=directive)])
        assert refusal in server.wait(1).err
    assert not (cistern.folder / part).exists()


@pytest.mark.parametrize("kind", ["native", "entries"])
def test_a_worker_reads_and_runs_only_what_it_is_allowed(cistern, job, kind):
    job = job if kind == "native" else write_entry_job(cistern.folder / "code")
    run = start_coordinator(cistern, job, *overrides({"train.max_steps": 10}))
    cistern.start_member("server", run.address(), "--allow", run.folder)
    refusal = cistern.start_member("trainer", run.address(), "--allow", run.folder).wait(1).err
    assert str(job.parent) in refusal and "--allow" in refusal
    for role in ("evaluator", "trainer"):
        cistern.start_member(role, run.address(), "--allow", run.folder, "--allow", job.parent)
    assert run.wait().summary()["eval"]["step"] == 10

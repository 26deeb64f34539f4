"""Jobs across hosts that share only what they must, and what each side says when the way between them is broken.

`pytest -s` prints how soon each message came. The bound on that is held by tests/ps/coordinator/admission_test.cc.
"""

import random
import re
import signal
import time

import pytest
from etcd import ETCD
from harness import ENDLESS, overrides, write_job
from network import SUBNET, VACANT, Network

DATA, CHECKPOINTS = "data", "run/checkpoints"
JOB = f"{DATA}/job.yaml"
ANYWHERE = "0.0.0.0"


def new_network(folder):
    network = Network(folder)
    write_job(network.shared(DATA))
    return network


@pytest.fixture
def network(tmp_path):
    with new_network(tmp_path) as made:
        yield made


def lead(host, settings, *arguments):
    return host.start_coordinator(JOB, *overrides(settings), *arguments, listen=f"{ANYWHERE}:7070")


def serve(host, coordinator, *arguments, listen=f"{ANYWHERE}:7071"):
    return host.start("server", "--coordinator", coordinator, "--threads", 1, "--listen", listen, *arguments)


def says(process, *parts, since=None):
    """The first line of its log with all these parts, in this order."""
    pattern = re.compile("^.*" + ".*".join(re.escape(str(part)) for part in parts) + ".*$", re.M)
    line = process.until(lambda: pattern.search(process.err), f"it says {parts}", 60).group()
    if since is not None:
        print(f"\n{time.monotonic() - since:4.1f} s: {line}")
    return line


def exact(run, steps):
    summary = run.wait().summary()
    assert summary["samples"] == 32 * steps
    assert summary["setbacks"]["rollbacks"] == 0
    return summary


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 6))])
def test_a_job_runs_on_five_hosts_whose_roles_start_in_any_order(network, seed):
    head = network.host("head", DATA, CHECKPOINTS)
    stores = [network.host(name, CHECKPOINTS) for name in ("store1", "store2")]
    workers = [network.host(name, DATA, keys=network.client_keys(name)) for name in ("work1", "work2")]
    network.publish("head", head.ip)
    settings = {"cluster.servers": 2, "cluster.replicas": 2, "train.epochs": 3, "checkpoint.every_steps": 100}
    starts = {
        "coordinator": lambda: lead(head, settings),
        "evaluator": lambda: workers[1].start_member("evaluator", "head:7070"),
        **{host.name: lambda host=host: serve(host, "head:7070") for host in stores},
        **{
            host.name: lambda host=host: host.start_member("trainer", "head:7070", "--pad-steps", "10ms")
            for host in workers
        },
    }
    draw = random.Random(seed)
    started = {}
    for name in draw.sample(sorted(starts), len(starts)):
        started[name] = starts[name]()
        time.sleep(0.3 * draw.random())

    run = started.pop("coordinator")
    summary = exact(run, 3 * 125)
    assert summary["eval"]["samples"] == 1000
    servers = {member["host"]: member["address"] for member in summary["members"] if member["role"] == "server"}
    assert servers == {host.name: f"{host.ip}:7071" for host in stores}
    says(run.process, f"listening on {ANYWHERE}:7070, advertised as {head.ip}:7070")
    says(started["store1"], f"listening on {ANYWHERE}:7071, advertised as {stores[0].ip}:7071")
    joined = {member["pid"] for member in summary["members"]}  # One trainer may find the job over.
    assert len(joined & {process.pid for process in started.values()}) >= 4
    for process in started.values():
        if process.pid in joined:
            process.wait()
    head.run("checkpoint", "verify", "run")
    for host in stores:
        assert not (host.folder / DATA).exists()
        assert [path.name for path in (host.folder / "run").iterdir()] == ["checkpoints"]
    assert not any((host.folder / "run").exists() for host in workers)


HEAD = f"{SUBNET}.1"
# The member's host, the address that it is given, and the cause that it is to name.
DEAD_ENDS = {
    "nothing listens": ("member", f"{HEAD}:7080", "the connection is refused"),
    "dropped packets": ("member", f"{HEAD}:7081", "a firewall drops them"),
    "no such host": ("member", f"{VACANT}:7070", "the host is down"),
    "no route": ("member", "10.214.0.1:7070", "no route to that host"),
    "no such name": ("member", "nowhere:7070", "the name nowhere does not resolve on member"),
    "silent name server": ("deaf", "nowhere:7070", "the name nowhere does not resolve on deaf"),
    "other keys": ("stranger", f"{HEAD}:7070", "it has other keys"),
    "revoked key": ("revoked", f"{HEAD}:7070", "does not allow this side's key"),
    "no keys here": ("keyless", f"{HEAD}:7070", "it requires keys and this side has none"),
    "no keys there": ("member", f"{HEAD}:7082", "this side has keys and it has none"),
    "loopback": ("member", "127.0.0.1:7070", "a loopback address reaches no other host"),
}


@pytest.fixture(scope="module")
def dead_ends(tmp_path_factory):
    """The members of all cases, which wait side by side, and when each was started."""
    with new_network(tmp_path_factory.mktemp("dead_ends")) as network:
        head = network.host("head", DATA)
        run = lead(head, {})
        head.drop(7081)
        insecure = ("coordinator", "--out", "open", "--listen", f"{ANYWHERE}:7082", "--insecure")
        says(head.start(*insecure, env={"CISTERN_KEYS": ""}), "listening on")
        run.address()
        keys = {"stranger": network.new_keys("others"), "revoked": network.client_keys("gone"), "keyless": None}
        network.outside.run("keygen", network.keys, "--revoke", "gone")
        hosts = {name: network.host(name, keys=keys.get(name, True)) for name in ("member", "deaf", *keys)}
        hosts["deaf"].use_name_server(f"{SUBNET}.251")
        hosts["deaf"].space.do(f"ip neighbour add {SUBNET}.251 lladdr 02:00:00:00:00:01 dev wire")
        members = {}
        for case, (name, address, _) in DEAD_ENDS.items():
            roles = ["trainer"] if name == "revoked" else ["trainer", "server"]
            members[case] = [(hosts[name].start_member(role, address), time.monotonic()) for role in roles]
        yield run, members


@pytest.mark.parametrize("case", DEAD_ENDS)
def test_a_member_says_why_it_cannot_reach_the_coordinator(dead_ends, case):
    _, address, cause = DEAD_ENDS[case]
    for member, began in dead_ends[1][case]:
        line = says(member, f"waiting for the coordinator at {address}", cause, since=began)
        assert line == next(each for each in member.err.splitlines() if "waiting for" in each)


def test_the_coordinator_names_whom_it_misses_and_whose_key_it_refuses(dead_ends):
    run, _ = dead_ends
    says(run.process, f"waiting for 1 of 1 servers, which `cistern server --coordinator {HEAD}:7070 --keys DIR` starts")
    says(run.process, f"turned away a caller from {SUBNET}.", "key")


def test_a_server_gets_shards_only_once_its_address_and_its_folder_are_right(network):
    head = network.host("head", DATA, CHECKPOINTS)
    run = lead(head, ENDLESS)
    address = run.address()
    good, store = (network.host(name, CHECKPOINTS) for name in ("good", "store"))
    apart, bare = network.host("apart"), network.host("bare")
    (apart.folder / CHECKPOINTS).mkdir(parents=True)
    store.drop(7004)
    serve(good, address)
    run.wait_for_members("server", 1, "serving")

    def at(port, *arguments):
        return serve(store, address, *arguments, listen=f"{ANYWHERE}:{port}")

    began = time.monotonic()
    shelf = network.site / CHECKPOINTS
    cases = [
        (at(7001, "--advertise", VACANT), f"store) at {VACANT}:7001", "the address is wrong"),
        (
            at(7002, "--advertise", f"{good.ip}:7071"),
            f"store) at {good.ip}:7071",
            "another server answers there: server-1",
        ),
        (at(7003, "--advertise", "late"), "store) at late:7003", "the name late does not resolve on head"),
        (at(7004), f"store) at {store.ip}:7004", "a firewall drops them"),
        (at(7005, "--advertise", head.ip), f"store) at {head.ip}:7005", "the connection is refused"),
        (at(7006, "--advertise", address), f"store) at {address}", "this is the coordinator"),
        (serve(store, address, listen="127.0.0.1:7007"), "store) at 127.0.0.1:7007", "--listen 0.0.0.0"),
        (serve(apart, address), "on apart)", f"its {shelf} is another folder than the coordinator's"),
        (serve(bare, address), "on bare)", f"cannot write to the checkpoint folder {shelf}"),
    ]
    for server, where, cause in cases:
        for log in (run.process, server):
            says(log, f"(pid {server.pid} ", cause, since=began)
            says(log, where, "gets no shards", cause)
    assert [server["shards"] for server in run.wait_for_members("server", len(cases), "blocked")] == [0] * len(cases)
    assert run.wait_for_members("server", 1, "serving")[0]["name"] == "server-1"
    report = head.run("doctor", "--coordinator", address, expect=1).out
    assert len(re.findall(r"^problem +server: .* gets no shards", report, re.M)) == len(cases)

    network.publish("late", store.ip)
    store.drop(7004, undo=True)
    bare.mount(CHECKPOINTS)
    serving = {server["pid"] for server in run.wait_for_members("server", 4, "serving")}
    assert serving >= {cases[place][0].pid for place in (2, 3, 8)}
    run.process.signal(signal.SIGTERM)
    run.wait(143)
    assert not list(network.shared(CHECKPOINTS).glob(".*"))


def test_a_port_that_is_blocked_for_one_trainer_is_named_by_it_the_coordinator_and_doctor(network):
    head, store = network.host("head", DATA, CHECKPOINTS), network.host("store", CHECKPOINTS)
    work = network.host("work", DATA)
    run = lead(head, {"cluster.evaluators": 0})
    address, server_address = run.address(), f"{store.ip}:7071"
    serve(store, address)
    run.wait_for_members("server", 1, "serving")
    assert (
        f"server-1 (pid {run.status()['members'][0]['pid']} on store) reaches"
        in work.run("doctor", "--coordinator", address).out
    )

    store.drop(7071, caller=work)
    began = time.monotonic()
    trainer = work.start_member("trainer", address)
    broken = (f"trainer-1 (pid {trainer.pid} on work) cannot reach server-1", f"on store) at {server_address}")
    says(run.process, *broken, "a firewall drops them", since=began)
    says(trainer, f"waiting for the server at {server_address}", "a firewall drops them", since=began)
    assert broken[0] in run.status()["detail"]
    doctors = [host.start("doctor", "--coordinator", address) for host in (head, work)]
    from_head, from_work = (doctor.wait(1).out for doctor in doctors)
    assert re.search(rf"^problem +link: {re.escape(broken[0])}.*\n +-> .*drops", from_head, re.M)
    assert re.search(r"^ok +link: this host reaches", from_head, re.M)
    assert re.search(r"^problem +link: this host cannot reach server-1", from_work, re.M)

    store.drop(7071, caller=work, undo=True)
    exact(run, 125)


def test_a_job_follows_names_to_new_addresses_and_says_who_is_silent(network):
    head, store = network.host("head", DATA, CHECKPOINTS), network.host("store", CHECKPOINTS)
    work = network.host("work", DATA)
    settings = ENDLESS | {"cluster.evaluators": 0, "cluster.member_timeout": "2m"}
    server, trainer = (
        serve(store, "head:7070", "--advertise", "store"),
        work.start_member("trainer", "head:7070", "--pad-steps", "20ms"),
    )
    run = lead(head, settings, "--advertise", "head")
    assert run.address() == "head:7070"
    for host in (head, store):
        network.publish(host.name, host.ip)
    run.wait_for_step(5)

    # No connection is closed: packets to the old addresses just vanish.
    began = time.monotonic()
    store.move(f"{SUBNET}.101")
    says(
        run.process, f"server-1 (pid {server.pid} on store) at store:7071 has been silent", "host is down", since=began
    )
    head.move(f"{SUBNET}.102")
    for host in (head, store):
        network.publish(host.name, host.ip)
    step = run.wait_for_step(0)["step"]
    run.wait_for_step(step + 20)
    run.process.signal(signal.SIGTERM)
    summary = run.wait(143).summary()
    assert summary["samples"] == 32 * summary["steps"]
    assert {member["pid"] for member in summary["members"]} == {server.pid, trainer.pid}
    assert summary["setbacks"]["rollbacks"] == 0


@pytest.mark.skipif(not ETCD, reason="etcd is not installed; ./run test unpacks Debian's etcd-server")
def test_a_standby_finishes_the_job_when_the_leaders_host_is_cut_off(network):
    heads = [network.host(name, DATA, "run") for name in ("head1", "head2")]
    store = network.host("store", CHECKPOINTS)
    work = network.host("work", DATA, keys=network.client_keys("work"))
    url = f"http://{store.ip}:2379"
    words = ["--data-dir", store.folder / "etcd", "--listen-client-urls", url, "--advertise-client-urls", url]
    store.start(*store.space.entry[1:], ETCD, *words, binary="nsenter")
    server = store.start("server", "--etcd", url, "--threads", 1, "--listen", f"{ANYWHERE}:7071")
    evaluator = work.start("evaluator", "--etcd", url, "--threads", 1)
    slow = work.start("trainer", "--etcd", url, "--threads", 1, "--pad-steps", "50ms")

    def stand(head):
        run = lead(head, {"train.epochs": 8, "checkpoint.every_steps": 40}, "--etcd", url, "--etcd-ttl", "3s")
        run.folder = network.shared("run")
        return run

    leader = stand(heads[0])
    leader.wait_for(lambda status: status.get("checkpoint"), "a checkpoint")
    standby = stand(heads[1])
    says(standby.process, f"standing by for the coordinator at {heads[0].ip}:7070")
    heads[0].plug("down")
    assert "leads no more" in leader.wait(1).result.err
    says(server, f"following the coordinator at {heads[1].ip}:7070")
    standby.wait_for_step(standby.wait_for(lambda status: status["state"] == "training", "training")["step"] + 5)

    slow.signal(signal.SIGTERM)
    slow.wait(143)
    fast = work.start("trainer", "--etcd", url, "--threads", 1)
    summary = exact(standby, 8 * 125)
    assert (summary["eval"]["samples"], summary["setbacks"]["coordinator_restarts"]) == (1000, 1)
    for member in (server, evaluator, fast):
        member.wait()
    heads[1].run("checkpoint", "verify", "run")


def test_a_host_without_the_data_or_with_other_data_says_so_and_the_job_goes_on(network):
    head = network.host("head", DATA, CHECKPOINTS)
    bare, other = network.host("bare"), network.host("other")
    write_job(other.folder / DATA, users=201)
    run = lead(head, ENDLESS)
    serve(head, run.address())
    head.start_member("trainer", run.address(), "--pad-steps", "20ms")
    run.wait_for_step(30)
    path = network.site / DATA / "train.csv"
    for host, problem in (
        (bare, f"cannot open {path}"),
        (other, f"{path} has changed since the job started, or differs"),
    ):
        trainer = host.start_member("trainer", run.address())
        assert f"on {host.name}: {problem}" in trainer.wait(2).err
        says(run.process, f"(pid {trainer.pid} on {host.name}) failed", problem)
    run.wait_for_step(run.wait_for_step(0)["step"] + 10)

"""The benchmarks' own tools measure and report what they should."""

import json
import random
import socket
import threading
import time
from types import SimpleNamespace

import trials
from peers import workload
from relay import Relay


def test_arms_take_turns_and_one_that_fails_is_shown(capsys):
    calls = []

    def arm(name):
        calls.append(name)
        assert calls.count("b") < 2 or name != "b", "it broke"
        return {"rate": len(calls)}

    results = trials.interleave({name: lambda name=name: arm(name) for name in "abc"}, repeats=3)
    assert "".join(calls) == "abc" + "bca" + "ca"
    trials.print_runs("Title.", results, {"Rate": ["rate"]})
    lead = trials.ratio(results["a"].median("rate"), results["b"].median("rate"))
    trials.print_targets(
        trials.Target("Lead", lead, ".1f", least=2),
        trials.Target("High", 1.9, ".1f", least=2),
        trials.Target("Low", 1.9, ".1f", most=2),
    )
    lines = capsys.readouterr().out.splitlines()
    assert "| a | 6 (1 to 8) |" in lines
    assert "| b | failed |" in lines
    assert any(line.startswith("b failed: ") for line in lines)
    assert "| Lead | unknown | at least 2.0 | unknown |" in lines
    assert "| High | 1.9 | at least 2.0 | missed |" in lines
    assert "| Low | 1.9 | at most 2.0 | met |" in lines
    assert trials.exit_status(results) == 1


def test_a_peer_is_not_charged_for_hearing_late_of_its_steps(monkeypatch, capsys):
    monkeypatch.setattr(workload, "time", SimpleNamespace(perf_counter=iter([100, 120]).__next__))
    stopwatch = workload.Stopwatch(SimpleNamespace(warmup_steps=1, steps=3, batch_size=60))
    stopwatch.count(0.75, seconds_ago=3)
    stopwatch.count(0.5, 0.25, seconds_ago=8)
    stopwatch.print_report()
    assert json.loads(capsys.readouterr().out) == {"samples_per_second": 10, "loss": 0.375}


def test_the_relay_delays_each_way_and_keeps_every_byte():
    payload = random.Random(1).randbytes(3_000_000)

    def echo():
        with listener.accept()[0] as connection:
            while received := connection.recv(2**16):
                connection.sendall(received)

    with socket.create_server(("127.0.0.1", 0)) as listener, Relay(0.05, target=listener.getsockname()) as relay:
        threading.Thread(target=echo, daemon=True).start()
        with socket.create_connection(relay.address, timeout=60) as near, near.makefile("rb") as answers:
            start = time.monotonic()
            near.sendall(b"!")
            assert answers.read(1) == b"!"
            assert time.monotonic() - start >= 0.1
            near.sendall(payload)
            assert answers.read(len(payload)) == payload
    assert relay.carried == 2 * (1 + len(payload))

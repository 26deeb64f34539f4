"""Pulls and pushes batches of 100,000 keys of 16 floats against a table with Adagrad, beside bare ZeroMQ.

A round pulls a batch and pushes its gradients, and each key counts once in it. Bare ZeroMQ sends the same frames over
loopback TCP and does nothing with them. Every arm keeps the same number of requests in flight.
"""

import sys
from pathlib import Path

import trials


def loopback_bytes():
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def measure(arguments, access):
    with trials.Workspace(arguments.binary) as cistern:
        if access == "keys":
            cistern.run("keygen", "keys")
        cistern.env |= {"keys": {"CISTERN_KEYS": "keys"}, "tcp": {"CISTERN_INSECURE": "1"}, "local": {}}[access]
        address = cistern.start_coordinator().address()
        cistern.start("server", "--coordinator", address, "--threads", arguments.threads)
        before = loopback_bytes()
        report = cistern.program("wire_bench", arguments.rounds, arguments.in_flight, address, arguments.rows)
        assert access == "local" or loopback_bytes() - before >= report["bytes"], "the rows did not travel over TCP"
        return report


def measure_bare(arguments, mechanism):
    with trials.Workspace(arguments.binary) as cistern:
        return cistern.program("wire_bench", arguments.rounds, arguments.in_flight, mechanism)


def main():
    options = trials.Options(__doc__, has_job=False)
    options.add_count("--rows", 10_000_000, "of the table; a multiple of 100,000")
    options.add_count("--rounds", 200, "of a run")
    options.add_count("--in-flight", 2, "requests")
    options.add_count("--threads", trials.CORES, "of the server")
    arguments = options.parse_args()
    arms = {
        "Cistern, TCP": lambda: measure(arguments, "tcp"),
        "ZeroMQ, TCP": lambda: measure_bare(arguments, "plain"),
        "Cistern, CURVE": lambda: measure(arguments, "keys"),
        "ZeroMQ, CURVE": lambda: measure_bare(arguments, "curve"),
        "Cistern, on one host": lambda: measure(arguments, "local"),
    }
    results = trials.interleave(arms, arguments.repeats)
    columns = {"Keys a second": ["keys_per_second"], "GB/s": ["gigabytes_per_second", ".2f"]}
    trials.print_runs(f"{arguments.rows:,} rows, {arguments.in_flight} requests in flight.", results, columns)

    def share(ours, bare):
        return trials.ratio(results[ours].median("keys_per_second"), results[bare].median("keys_per_second"))

    trials.print_targets(
        trials.Target("Cistern's share of ZeroMQ's rate", share("Cistern, TCP", "ZeroMQ, TCP"), ".1%", least=0.35),
        trials.Target("The same, both with CURVE", share("Cistern, CURVE", "ZeroMQ, CURVE"), ".1%"),
    )
    return trials.exit_status(results)


if __name__ == "__main__":
    sys.exit(main())

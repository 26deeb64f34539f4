"""Reads what roles serve over HTTP, and what they leave for TensorBoard and Perfetto."""

import collections
import contextlib
import http.client
import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from harness import DEADLINE, ROOT

HTTP = ["--http", "0"]
MARKUP = """</script><script>alert(1)</script><img src=x onerror="alert(2)"><!-- {{script}} &amp; \\ '"\n\u2028 é"""
UNPACKED = [ROOT / f"build/tools/{package}/usr/bin/promtool" for package in ("prometheus", "promtool")]
PROMTOOL = next(filter(shutil.which, [*UNPACKED, "promtool"]), None)


class Endpoint:
    """That of a role, or of a launcher's coordinator."""

    def __init__(self, process):
        self.process = process
        self.address = process.until(lambda: re.search(r"(?:HTTP at|page:) http://(\S+)/", process.err), "HTTP")[1]
        self.url = f"http://{self.address}/"
        process.until(self.listens, "it to listen")

    def listens(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            return self.get("/healthz")

    def get(self, path):
        """The status and the body."""
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=DEADLINE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def await_ready(self):
        self.process.until(lambda: self.get("/readyz") == (200, "ok\n"), "it to be ready")
        return self

    def metrics(self):
        """By name, with labels as they are written."""
        status, text = self.get("/metrics")
        assert status == 200, text
        samples = [line.rpartition(" ") for line in text.split("\n")[:-1] if not line.startswith("#")]
        values = {name: float(value) for name, _, value in samples}
        assert len(values) == len(samples), "a series is there twice"
        return values

    def await_metric(self, name, least=1):
        return self.process.until(lambda: (found := self.metrics()).get(name, 0) >= least and found, name)


def promtool(text):
    """Its complaints about metrics; "" if it has none."""
    if not PROMTOOL:
        pytest.skip("promtool is not installed; ./run test unpacks it from Debian's prometheus")
    done = subprocess.run([PROMTOOL, "check", "metrics"], input=text.encode(), capture_output=True, timeout=DEADLINE)
    return "" if done.returncode == 0 else f"status {done.returncode}: {done.stdout + done.stderr}"


class Board:
    """The reader that TensorBoard runs. Like a TensorBoard that stays open, it goes on from what it has read."""

    def __init__(self, run):
        reader = pytest.importorskip("tensorboard.backend.event_processing.plugin_event_accumulator")
        self._events = reader.EventAccumulator(str(run.folder / "tensorboard"), tensor_size_guidance={"scalars": 0})

    def curves(self):
        events = self._events.Reload()
        tags = events.PluginTagToContent("scalars") if "scalars" in events.ActivePlugins() else []
        curves = {tag: [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)] for tag in tags}
        return {tag: points for tag, points in curves.items() if points}


def recorded_curves(run):
    """What docs/monitoring.md says that TensorBoard gets of metrics.jsonl."""
    curves = collections.defaultdict(list)
    for record in run.records("train"):
        for name in ("loss", "samples_per_second", "staleness", "lr", "compute_share", "data_share", "server_share"):
            group = "time" if name.endswith("_share") else "train"
            curves[f"{group}/{name}"].append((record["step"], float(np.float32(record[name]))))
    for record in run.records("eval"):
        sets = {"eval": record} | {f"eval/{name}": scores for name, scores in record.get("sets", {}).items()}
        for (group, scores), metric in itertools.product(sets.items(), ("auc", "logloss")):
            curves[f"{group}/{metric}"].append((record["step"], float(np.float32(scores[metric]))))
    return dict(curves)


def read_trace(path):
    """The spans, each with the name of its `process`, once the file is seen to keep to the Trace Event Format."""
    events = json.loads(path.read_text())
    named = {
        kind: {(event["pid"], event.get("tid")): event["args"]["name"] for event in events if event["name"] == kind}
        for kind in ("process_name", "thread_name")
    }
    spans = [event for event in events if event["name"] not in named]
    assert all(event["ph"] == ("M" if event["name"] in named else "X") for event in events)
    assert len(spans) + sum(map(len, named.values())) == len(events), "an id is named twice"
    free_from = collections.defaultdict(int)
    for span in sorted(spans, key=lambda span: (span["ts"], span["dur"])):
        assert all(type(span[field]) is int and span[field] >= 0 for field in ("pid", "tid", "ts", "dur"))
        assert named["thread_name"][span["pid"], span["tid"]] == span["name"]
        # Perfetto drops spans of one thread that overlap without nesting.
        assert span["ts"] >= free_from[span["tid"]]
        free_from[span["tid"]] = span["ts"] + span["dur"]
        span["process"] = named["process_name"][span["pid"], None]
    return spans

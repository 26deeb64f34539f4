"""Runs the manual's commands and code, each page in a folder of its own, and checks its job files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from etcd import port_of, reserve_port
from harness import BINARY
from pages import PAGES, ROOT

# What a page's reader is taken to have done, beyond `lay_out`: in the shell, and in Python.
DONE_BEFORE = {
    "docs/export.md": "cistern train job.yaml --out runs/a --set train.epochs=2",
    "docs/pytorch.md": "cistern train job.yaml --out runs/first",
    "docs/tutorial.md": "rm ./*.csv ./*.yaml",
}
WRITTEN_BEFORE = {
    "docs/pytorch.md": """
import torch, cistern.torch
client = cistern.local()
model = torch.nn.ModuleDict({"user": cistern.torch.Embedding(16)})
sampler = cistern.torch.Sampler(range(100), batch_size=10, client=client)
optimizer = cistern.torch.Optimizer(model, torch.optim.Adam(model.parameters()), sampler)
"""
}
SECTIONS = {"data", "model", "optimizer", "tables", "train", "evaluation", "checkpoint", "cluster"}
JOB = {
    "data": {
        "train": "clicks.csv",
        "eval": "held-out.csv",
        "label": "clicked",
        "dense": ["price"],
        "sparse": ["user", "genres"],
        "multi_hot": {"genres": "|"},
    },
    "train": {"batch_size": 32},
    "evaluation": {"every_steps": 0},
}


@pytest.fixture(scope="module")
def clicks():
    script = ROOT / "examples/clicks/make_clicks.py"
    return subprocess.check_output([sys.executable, script], text=True).splitlines(keepends=True)


def lay_out(folder, clicks):
    (folder / "clicks.csv").write_text("".join(clicks[:2001]))
    for name in ("held-out.csv", "test.csv", "new.csv"):
        (folder / name).write_text("".join(clicks[:1] + clicks[-500:]))
    for name in ("job.yaml", "other.yaml"):
        (folder / name).write_text(yaml.safe_dump(JOB))
    (folder / "examples").symlink_to(ROOT / "examples")


def test_each_block_of_commands_or_python_is_run_or_says_why_not():
    blocks = [block for each in PAGES for block in each.blocks if block.is_shell or block.language == "python"]
    assert not [block.place for block in blocks if block.mark != "run" and not block.argument]


@pytest.mark.parametrize("page", [each for each in PAGES if any(b.mark == "run" for b in each.blocks)], ids=str)
def test_the_page_runs(cistern, clicks, page):
    """Its commands run block by block, and then its Python as one program."""
    lay_out(cistern.folder, clicks)
    env = {"PATH": os.pathsep.join([str(BINARY.parent), str(Path(sys.executable).parent), os.environ["PATH"]])}

    def run_shell(script):
        jobs = 'for job in $(jobs -p); do wait "$job"; done'
        with reserve_port() as reservation:
            script = script.replace("127.0.0.1:7070", f"127.0.0.1:{port_of(reservation)}")
            cistern.run("-euo", "pipefail", "-c", f"{script}\n{jobs}", binary="bash", env=env)

    blocks = [block for block in page.blocks if block.mark == "run"]
    for script in [DONE_BEFORE.get(page.name, ""), *(block.script for block in blocks if block.language != "python")]:
        run_shell(script)
    if program := [block.text for block in blocks if block.language == "python"]:
        (cistern.folder / "page.py").write_text("\n".join([WRITTEN_BEFORE.get(page.name, ""), *program]))
        cistern.run("page.py", binary=sys.executable, env=env)


def native_jobs():
    for block in (block for each in PAGES for block in each.blocks if block.language == "yaml"):
        job = yaml.safe_load(block.text)
        if isinstance(job, dict) and SECTIONS & set(job) and "entry" not in job.get("train", {}):
            yield pytest.param(job, id=block.place)


def as_list(value):
    return [value] if isinstance(value, str) else list(value or [])


@pytest.mark.parametrize("job", list(native_jobs()))
def test_the_job_is_ready_to_train(cistern, job):
    """With made-up data in place of its files, and where it names no features, those that its tables imply."""
    data = job["data"] = job.get("data", {}) | {"train": "rows.csv", "eval": "rows.csv"}
    for each in job.get("evaluation", {}).get("sets", {}).values():
        each["data"] = "rows.csv"
    if "dense" not in data and "sparse" not in data:
        tables = job.get("tables", {"id": {}})
        data["sparse"] = [column for name, table in tables.items() for column in table.get("columns", [name])]
    roles = {"label": "label"} | data
    columns = sorted(
        {name for role in ("label", "weight", "group", "dense", "sparse") for name in as_list(roles.get(role))}
    )
    rows = [columns, *([str(row % 2)] * len(columns) for row in range(8))]
    (cistern.folder / "rows.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    (cistern.folder / "job.yaml").write_text(yaml.safe_dump(job))
    assert "the job is ready to train" in cistern.run("check", "job.yaml").out


def test_the_cpp_client_example_compiles(cistern):
    [block] = [b for each in PAGES for b in each.blocks if b.language == "cpp" and each.name == "docs/client.md"]
    head = "#include <cistern/client.h>\nvoid f(const std::vector<uint64_t>& ids, const std::vector<float>& gradients)"
    (cistern.folder / "page.cc").write_text(f"{head} {{\n{block.text}}}\n")
    cistern.run("-std=c++20", "-fsyntax-only", "-I", ROOT / "trainer/client/include", "page.cc", binary="c++")

"""Which files scripts/tidy.py checks, in a scratch repository with a clang-tidy that rejects the word FAULT."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/tidy.py"


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.git("init", "--initial-branch=main")
        self.write({".gitignore": "build/", "build/clang-tidy": '#!/bin/bash\n! grep FAULT "${@: -1}"'})
        (folder / "build/clang-tidy").chmod(0o755)

    def git(self, *arguments, day=1):
        environment = os.environ | {"GIT_COMMITTER_DATE": f"2024-01-{day:02}T12:00:00Z"}
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        subprocess.run(command, cwd=self.folder, env=environment, check=True, capture_output=True)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self, files, day=1):
        self.write(files)
        self.git("add", ".")
        self.git("commit", "--no-gpg-sign", "-m", "change", day=day)

    def tidy(self, *options, base=""):
        """The exit status and the units that were checked."""
        commands = [{"file": str(unit)} for unit in self.folder.rglob("*.cc")]
        self.write({"build/compile_commands.json": json.dumps(commands)})
        environment = os.environ | {"PATH": f"{self.folder}/build:{os.environ['PATH']}", "CISTERN_LINT_BASE": base}
        command = [sys.executable, SCRIPT, "--build", "build", *options]
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        return result.returncode, [line.split()[1] for line in result.stdout.splitlines() if line.endswith(" s)")]


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path)
    repository.commit({"a.cc": '#include "outer.h"', "outer.h": '#include "inner.h"', "inner.h": "", "b.cc": ""})
    return repository


def test_without_a_base_every_file_is_new_but_generated_ones_are_left_out(repository):
    repository.write({"build/generated.cc": "FAULT"})
    assert repository.tidy() == (0, ["a.cc", "b.cc"])


def test_on_main_the_last_day_counts(repository):
    repository.commit({"b.cc": "// new"}, day=5)
    repository.commit({"c.cc": ""}, day=5)
    assert repository.tidy() == (0, ["c.cc", "b.cc"])
    assert repository.tidy(base="HEAD~1") == (0, ["c.cc"])
    assert repository.tidy("--all") == (0, ["a.cc", "b.cc", "c.cc"])


def test_on_a_branch_a_changed_header_is_checked_through_a_unit(repository):
    repository.git("switch", "-c", "topic")
    repository.commit({"inner.h": "// new"})
    assert repository.tidy() == (0, ["a.cc"])


def test_a_fault_in_an_uncommitted_file_fails(repository):
    repository.write({"c.cc": "FAULT"})
    assert repository.tidy(base="HEAD") == (1, ["c.cc"])


def test_an_unknown_base_fails(repository):
    assert repository.tidy(base="nowhere") == (1, [])


def test_a_huge_change_is_cut_short_and_the_product_comes_first(repository):
    repository.commit({f"tests/{number}.cc": "" for number in range(100)})
    status, checked = repository.tidy()
    assert (status, len(checked), checked[:2]) == (0, 80, ["a.cc", "b.cc"])

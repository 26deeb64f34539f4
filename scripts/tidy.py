"""Runs clang-tidy on the translation units that a change touches, up to a fixed number.

The change is whatever differs from the base: CISTERN_LINT_BASE, else the point where this branch left main, else (on
main itself) the last commit that is more than a day older than HEAD. With no such commit, every file is new.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# A count, not a time, so that the verdict does not depend on the machine's speed.
MAX_UNITS = 80
SECONDS_PER_UNIT = 900
DAY = 24 * 60 * 60
HEADERS = (".h", ".cuh")


def git(*arguments: str, check: bool = True) -> list[str]:
    output = subprocess.run(["git", *arguments], check=check, stdout=subprocess.PIPE, text=True).stdout
    return [line for line in output.splitlines() if line]


def find_base() -> str | None:
    if named := os.environ.get("CISTERN_LINT_BASE"):
        if not git("rev-parse", "--verify", "--quiet", f"{named}^{{commit}}", check=False):
            sys.exit(f"error: CISTERN_LINT_BASE must name a commit, not '{named}'")
        return named
    head, committed = git("log", "-1", "--format=%H %ct")[0].split()
    for main in git("for-each-ref", "--format=%(refname)", "refs/heads/main", "refs/remotes/origin/main"):
        for fork in git("merge-base", "HEAD", main, check=False):
            if fork != head:
                return fork
    older = git("rev-list", "-1", f"--min-age={int(committed) - DAY}", "HEAD")
    return older[0] if older else None


def changed_files(base: str | None) -> list[str]:
    """The most recently changed come first."""
    names = git("ls-files", "--others", "--exclude-standard") + git("diff", "--name-only", "HEAD")
    names += git("log", "--name-only", "--format=", f"{base}..HEAD" if base else "HEAD")
    return [name for name in dict.fromkeys(names) if Path(name).is_file()]


def project_files() -> list[str]:
    return [name for name in git("ls-files", "--cached", "--others", "--exclude-standard") if Path(name).is_file()]


def translation_units(build: Path) -> set[str]:
    """Those that the build compiles, without generated ones."""
    commands = json.loads((build / "compile_commands.json").read_text())
    return {os.path.relpath(Path(command["file"]).resolve()) for command in commands} & set(project_files())


def direct_includers() -> dict[str, list[str]]:
    includers = defaultdict(list)
    for name in project_files():
        if name.endswith((".cc", *HEADERS)):
            for header in re.findall(r'^#include "([^"]+)"', Path(name).read_text(), re.MULTILINE):
                includers[header].append(name)
    return includers


def units_including(header: str, includers: dict[str, list[str]], units: set[str]) -> list[str]:
    """Directly or not; the nearest come first."""
    reached = [header]
    for name in reached:
        reached += [includer for includer in includers.get(name, []) if includer not in reached]
    return [name for name in reached if name in units]


def choose_units(changed: list[str], units: set[str]) -> list[str]:
    """The changed units, and one for each changed header that none of them includes. Tests come last."""
    chosen = [name for name in changed if name in units]
    includers = direct_includers()
    for header in (name for name in changed if name.endswith(HEADERS)):
        candidates = units_including(header, includers, units)
        if candidates and set(candidates).isdisjoint(chosen):
            chosen.append(candidates[0])
    return sorted(chosen, key=lambda name: name.startswith("tests/"))


def passes(unit: str, build: Path) -> bool:
    start = time.monotonic()
    # Compiler warnings are the build's concern, and its flags are GCC's.
    command = ["clang-tidy", "--quiet", "-p", str(build), "--extra-arg=-w", unit]
    result = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_PER_UNIT)
    findings = f"\n{result.stdout}{result.stderr}" if result.returncode else ""
    print(f"clang-tidy {unit} ({time.monotonic() - start:.0f} s){findings}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder that holds compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--all", action="store_true", help="check every unit, changed or not")
    arguments = parser.parse_args()

    units = translation_units(arguments.build)
    chosen = sorted(units) if arguments.all else choose_units(changed_files(find_base()), units)
    if not arguments.all and len(chosen) > MAX_UNITS:
        print(f"{len(chosen)} units changed; checking {MAX_UNITS}. `./run lint --all` checks every one.", flush=True)
        chosen = chosen[:MAX_UNITS]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda unit: passes(unit, arguments.build), chosen))
    print(f"clang-tidy checked {len(chosen)} of {len(units)} units and found faults in {results.count(False)}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

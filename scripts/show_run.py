"""Prints how a run's evaluation scores moved, and what to try next. `./run demo` ends with it."""

import json
import sys
from pathlib import Path


def main(folder: Path) -> None:
    reports = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    print(f"\n{'Step':>8}  {'AUC':>6}  Log loss")
    for report in reports:
        if report["kind"] == "eval" and report.get("auc") is not None and "logloss" in report:
            print(f"{report['step']:>8,}  {report['auc']:.4f}  {report['logloss']:>8.4f}")
    print(f"\nThe run folder is {folder.resolve()}")
    print(f"To score it again: build/release/bin/cistern eval {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

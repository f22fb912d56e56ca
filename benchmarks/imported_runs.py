"""Counts how many public NONMEM runs load, and agree with their own results (docs/validation.md).

    python benchmarks/imported_runs.py LIST FOLDER [ROW ...]

LIST is a CSV file with the columns repo, control, data, ext, lst, table and phi. FOLDER/repo holds each
repository's files, with any archive unpacked into a folder of its name. The runs belong to their makers.
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import pandas as pd

import pkpred as pk
from pkpred.errors import FindingWarning


def check_run(run: pd.Series, folder: Path, counts: Counter[str]) -> str:
    names = ("control", "data", "ext", "lst")
    files = {name: folder / run["repo"] / run[name].replace(".zip!", "") for name in names if run[name]}
    try:
        found = pk.read_nonmem_run(files["control"], files["data"], files.get("ext") or files.get("lst"))
        pk.predict(found.model, found.records, dict.fromkeys(found.model.support.names, 1))
    except pk.PkpredError as error:
        return "REFUSED " + str(error).replace(str(folder), "").partition(": ")[2][-250:]
    counts["load"] += 1
    try:
        checks = found.check()
    except pk.PkpredError as error:
        return "loads; " + str(error).partition(": ")[2][:60]
    for row in checks.itertuples():
        kind = "ETAs" if row.quantity == "ETA" else "predictions"
        counts[f"have {kind}"] += 1
        counts[f"agree in {kind}"] += row.agrees
    return "; ".join(
        f"{row.quantity} {'agrees' if row.agrees else 'DIFFERS'} ({row.within:.0%}, largest {row.largest:.1e})"
        for row in checks.itertuples()
    )


def main(listing: str, folder: str, *rows: str) -> None:
    warnings.simplefilter("ignore", FindingWarning)
    runs = pd.read_csv(listing, keep_default_na=False)
    counts: Counter[str] = Counter()
    for number, run in (runs.iloc[list(map(int, rows))] if rows else runs).iterrows():
        counts["runs"] += 1
        print(number, Path(run["control"]).name[:30], check_run(run, Path(folder), counts), flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])

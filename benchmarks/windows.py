"""Times the Windows wheel under Wine against this Python. `make bench-windows` installs the wheel and runs this."""

import json
import subprocess
import sys
from pathlib import Path

from timing import Figure, cpu_time
from workloads import w1, w2

from pkpred._kernels import BUILD

WINDOWS_PYTHON = Path(__file__).parents[1] / ".ci/wine/python"


def times() -> dict[str, float]:
    """Return each workload's least CPU time in ms, from runs long enough for Windows' coarse clock."""
    least = {}
    for name, work, repeats in (("W1", w1().both, 40), ("W2", w2().latent, 5)):

        def run(work=work, repeats=repeats) -> None:
            for _ in range(repeats):
                work()

        least[f"{name} with {BUILD} kernels"] = min(cpu_time(run) for _ in range(5)) / repeats
    return least


def main() -> int:
    printed = subprocess.run([WINDOWS_PYTHON, __file__], stdout=subprocess.PIPE, text=True, check=True).stdout
    on_windows = json.loads(printed.splitlines()[-1])
    figures = [
        Figure(
            f"{name}, under Wine over Linux",
            on_windows[name] / on_linux,
            f"{on_windows[name]:.3g} ms against {on_linux:.3g}",
            ("<=", 1.5) if name.startswith("W2") else None,
        )
        for name, on_linux in times().items()
    ]
    print("| figure | measured | target | from |\n|---|---|---|---|")
    for figure in figures:
        print(figure.row())
    return not all(figure.met for figure in figures)


if __name__ == "__main__":
    if sys.platform == "win32":
        print(json.dumps(times()))
    else:
        sys.exit(main())

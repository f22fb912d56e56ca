"""Lays graph nodes out as registers and instructions for the kernels' evaluator (src/simulation/tape.pxi)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred._kernels import kernels
from pkpred.model.graph import Node, Source, interpolated, leaves, moved_only_by, ordered

Stage = kernels.Stage

_OPERATIONS = {name: code for code, name in enumerate(kernels.OPERATIONS)}
_GROUPS = ("times", "states", "context_values", "inputs", "occasion_effects", "transits")
_TIMES = 5  # the time, that of the covariates, dose, tad and the trial span
_MOST_OPERANDS = 5
# The fields of the kernels' Layout for a program that has no use for them, such as a `Formula`.
_DEFAULT_LAYOUT: dict[str, Any] = {
    "compartments": 0,
    "depot": False,
    "central_state": 0,
    "depot_state": -1,
    "closed_if": -1,
    "sloping": -1,
    "has_matrix": False,
    "has_series": False,
    "has_feeds": False,
    "feeds_by_clock": False,
    "feed_exponents": 0,
    "drifting": 0,
    "drift_kept": 1,
    "kinetics": [0] * 7,
    "horizons": [-1, -1],
    "tries_spans": [False, False],
    "horizons_need_slope": False,
    "transit_state": -1,
    "rtol": 0,
    "atol": 0,
    "kinetics_vary": False,
    "lags_vary": False,
    "doses_alike": False,
    "random_timing": False,
    "timed": False,
    "reads_doses": False,
    "sized_on_entry": False,
}


class Tape:
    """The instructions for ``roots``, by the stage that needs them.

    ``supplied`` lists the nodes that the kernel fills in, by group. A node that does not move with time or
    the states runs in the draw or context stage, whichever stage asked for it. The last instruction of each
    of the ``derivatives`` writes straight to the integrator's rows; ``roots`` must hold its operands.
    What follows from interpolated covariates alone opens its stage, so that the kernels can pass over it.
    In the stage of the feeds, that place goes to what follows from ``dose`` alone.
    """

    def __init__(
        self,
        supplied: Mapping[str, Sequence[Node]],
        roots: Mapping[Stage, Iterable[Node]],
        derivatives: Sequence[Node] = (),
    ) -> None:
        self._derivatives = derivatives
        self._sizes = {group: len(supplied.get(group, ())) for group in _GROUPS[1:]}
        fixed = [node for group in _GROUPS for node in supplied.get(group, ())]
        first = 0 if "times" in supplied else _TIMES
        self._registers = {node: first + index for index, node in enumerate(fixed)}
        needed = {stage: ordered(nodes, self._registers.__contains__) for stage, nodes in roots.items()}
        nodes = list(dict.fromkeys(node for stage in needed.values() for node in stage))
        self._constants = [node for node in nodes if node.constant is not None]
        computed = [node for node in nodes if node.operands and node not in self._registers]
        for node in (*self._constants, *computed):
            self._registers[node] = first + len(self._registers)
        self._count = first + len(self._registers)

        self._contextual = {*supplied.get("context_values", ()), *supplied.get("occasion_effects", ())}
        self._opening = dict.fromkeys(Stage, interpolated(nodes)) | {Stage.FEED: moved_only_by("dose", nodes)}
        self._stages: dict[Stage, list[Node]] = {stage: [] for stage in Stage}
        for node in computed:
            if self._contextual.intersection(node.operands):
                self._contextual.add(node)
            if not (node.dynamic and "times" in supplied):
                self._stages[self.stage_of(node, Stage.DRAW)].append(node)
        if "times" in supplied:
            for stage, stage_nodes in needed.items():
                done = set(self._stages[Stage.OUTPUT]) if stage == Stage.NOISE else set()
                moving = [node for node in stage_nodes if node.dynamic and node.operands and node not in done]
                self._stages[stage] += sorted(moving, key=lambda node: node not in self._opening[stage])

    def stage_of(self, node: Node, asking: Stage) -> Stage:
        """Return the stage after which a node that the stage ``asking`` needs has its value."""
        if node.dynamic:
            return asking
        return Stage.CONTEXT if node in self._contextual else Stage.DRAW

    def register(self, node: Node | None) -> int:
        """Return the number of the register that holds a node's value; -1 for no node."""
        return -1 if node is None else self._registers[node]

    def _instruction(self, node: Node, result: int) -> list[int]:
        unused = [0] * (_MOST_OPERANDS - len(node.operands))
        return [_OPERATIONS[node.operation], result, *map(self.register, node.operands), *unused]

    def program(self, tables: Mapping[str, Sequence[Any]], **layout: Any) -> kernels.Program:
        """Return the program for the kernels.

        ``tables`` and ``layout`` hold the integers of the structs of the same names.
        """
        stages = {
            stage: [self._instruction(node, self.register(node)) for node in nodes]
            for stage, nodes in self._stages.items()
        }
        stages[Stage.DERIVATIVE] += [self._instruction(node, ~i) for i, node in enumerate(self._derivatives)]
        starts = np.cumsum([0, *map(len, stages.values())])
        opening = [len(self._opening[stage].intersection(nodes)) for stage, nodes in self._stages.items()]
        sizes = {
            "registers": self._count,
            "constants": len(self._constants),
            "stages": starts.tolist(),
            "moving": (starts[:-1] + opening).tolist(),
        }
        rows = [
            [instruction for code in stages.values() for instruction in code],
            *(
                tables.get(name, ())
                for name in ("states", "outputs", "checks", "transits", "entries", "results")
            ),
        ]
        return kernels.Program(
            _DEFAULT_LAYOUT | layout | sizes | self._sizes,
            np.array([node.constant for node in self._constants], dtype=np.float64),
            *(np.array(table, dtype=np.int32).ravel() for table in rows),
        )


@dataclass(frozen=True, eq=False)
class Formula:
    """Some nodes as a function of named columns of values."""

    names: tuple[str, ...]
    size: int
    program: kernels.Program

    @classmethod
    def of(cls, results: Sequence[Node], inputs: Sequence[Node] | None = None) -> "Formula":
        """Compile the formula for some ``results``. Its ``inputs`` are by default all the leaves that they read."""
        inputs = leaves(results) if inputs is None else inputs
        tape = Tape({"inputs": inputs}, {Stage.DRAW: results})
        program = tape.program({"results": [tape.register(node) for node in results]})
        return cls(tuple(str(node.label) for node in inputs), len(results), program)

    def __call__(self, columns: Mapping[str, Any], count: int) -> np.ndarray:
        """Return the values (results, count), from columns that are scalars or have ``count`` values."""
        inputs = np.empty((len(self.names), count))
        results = np.empty((self.size, count))
        for row, name in zip(inputs, self.names, strict=True):
            row[:] = columns[name]
        self.program.evaluate(inputs, results)
        return results


def is_static(node: Node, sources: Source) -> bool:
    """Say whether a node changes with some of ``sources`` and with nothing else."""
    return bool(node.sources) and not node.sources & ~sources

"""The package's public names, and the names of its types and folders."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pkpred as pk

PACKAGE = Path(pk.__file__).parent


def test_every_public_name_can_be_imported_and_is_no_module():
    namespace = {}
    exec("from pkpred import *", namespace)
    assert {"fit", "Regimen", "run_study", "__version__"} <= namespace.keys()
    assert [name for name in pk.__all__ if isinstance(namespace[name], type(pk))] == []
    assert callable(pk.report.data.forecast_data)


def types_defined(path):
    """The names of a module's classes and aliases of types."""
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign) and "TypeVar(" not in (line := ast.unparse(node)):
            yield from re.findall(r"^[A-Z]+[a-z]\w*", line)


def test_no_two_types_share_a_name():
    homes = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for name in types_defined(path):
            homes[name].append(path.relative_to(PACKAGE).as_posix())
    assert homes["Doses"] == ["forecasting/event_tables.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}

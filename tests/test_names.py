"""The package's public names, of which many are imported on first use."""

import ast
import importlib
from pathlib import Path

import pkpred as pk


def test_each_name_is_the_one_that_type_checkers_see():
    homes = {
        alias.asname or alias.name: (node.module, alias.name)
        for node in ast.walk(ast.parse(Path(pk.__file__).read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for name in pk.__all__:
        module, own_name = homes[name]
        assert getattr(pk, name) is getattr(importlib.import_module(module), own_name), name

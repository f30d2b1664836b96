"""Config flows one way: it is declared in config/, resolved in experiment/, and passed in parts."""

import ast

from core_helpers import ROOT

PACKAGE = ROOT / "calib_jax"


def folders_that_import(*names):
    return {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith("calib_jax.config")
        and any(alias.name in names for alias in node.names)
    }


def test_only_experiments_and_studies_see_the_whole_config():
    found = folders_that_import("Config", "freeze", "sections", "validation")
    assert found == {"config", "experiment", "studies"}


def test_every_key_is_declared_in_one_package():
    assert folders_that_import("key", "Section", "FactorySection") == {"config"}

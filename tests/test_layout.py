"""The shape of the package, and the documentation of its public names."""

import collections
import inspect
import re
import runpy

from helpers import ROOT


def test_no_two_files_share_a_name():
    names = collections.Counter(path.name for path in ROOT.glob("calib_jax/**/[!_]*.py"))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_public_function_documents_its_arguments_and_its_result():
    script, undocumented = runpy.run_path(str(ROOT / "scripts/public_surface.py")), []
    for module in script["MODULES"]:
        for name, value in script["exported"](module):
            if not inspect.isroutine(value):
                continue
            text, signature = inspect.getdoc(value) or "", inspect.signature(value)
            described = text.partition("Args:")[2]
            arguments = [x for x in signature.parameters if x not in ("self", "cls")]
            missing = [x for x in arguments if not re.search(rf"\b{x}\b", described)]
            if signature.return_annotation not in (None, "None") and "Returns:" not in text:
                missing.append("the result")
            undocumented += [f"{module}.{name}: {', '.join(missing)}"] if missing else []
    assert undocumented == []

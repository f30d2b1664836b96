"""The shape of the package, and the documentation of its public names."""

import inspect
import re
import runpy

from helpers import ROOT


def test_every_public_function_documents_its_arguments_and_its_result():
    script, undocumented = runpy.run_path(str(ROOT / "scripts/write_api_reference.py")), []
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


def test_the_api_reference_follows_the_docstrings():
    script = runpy.run_path(str(ROOT / "scripts/write_api_reference.py"))
    assert script["reference"]() == script["REFERENCE"].read_text()

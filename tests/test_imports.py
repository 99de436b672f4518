import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A part may import only from the parts before it.
ORDER = {
    "efa_diffusers": "_shared attributes intent planning hosts perception adapters steering pipelines runs evaluation "
    "training demo cli __main__",
    "vit_headfair": "settings tasks data model scoring prediction record matching fitting auditing training exporting "
    "demo commands cli __main__",
}


def runtime_nodes(node):
    yield node
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from runtime_nodes(child)


def module_of(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def import_graph():
    files = {module_of(file): file for package in ORDER for file in (ROOT / package).rglob("*.py")}
    graph = {module: set() for module in files}
    for module, file in files.items():
        for node in runtime_nodes(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), module_of(file.with_name("__init__.py"))
                )
                graph[module] |= {f"{source}.{n.name}" if f"{source}.{n.name}" in files else source for n in node.names}
            elif isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
    return {module: imported & files.keys() for module, imported in graph.items()}


def test_imports_run_one_way():
    graph, wrong = import_graph(), []
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle

    def place(module):
        package, part = module.split(".")[:2]
        return package, ORDER[package].split().index(part)

    for module, imported in graph.items():
        for other in imported if "." in module else ():
            shared = other.startswith("efa_diffusers._shared")
            if not shared and ("." not in other or place(other)[0] != place(module)[0] or place(other) > place(module)):
                wrong.append(f"{module} imports {other}")
    assert sum(map(len, graph.values())) > 200 and not wrong


def test_only_the_hosts_reach_for_a_unet():
    files = [file for file in (ROOT / "efa_diffusers").rglob("*.py") if re.search(r"\bunet\b", file.read_text("utf-8"))]
    assert {file.parent.name for file in files} == {"hosts"}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import efa_diffusers.cli", "torch"),
        ("import vit_headfair", "diffusers"),
        ("import vit_headfair.commands", "matplotlib"),
        ("import vit_headfair.commands", "sklearn"),
        ("from efa_diffusers import load_demo", "timm"),
        ("import efa_diffusers.adapters.adapter", "matplotlib"),
    ],
)
def test_nothing_imports_more_than_it_needs(code, absent):
    subprocess.run([sys.executable, "-c", f"import sys; {code}; assert {absent!r} not in sys.modules"], check=True)

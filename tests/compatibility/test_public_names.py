"""A name that a release shows has to be kept, so each one is listed in `released_names.txt` on purpose."""

import ast
import importlib
import inspect
from pathlib import Path

MODULES = ["cistern", "cistern.torch", "cistern.entry", "cistern.metrics"]


def members_of(kind):
    """What the package's own classes define, or set on `self`."""
    names = set()
    for base in (base for base in kind.__mro__ if base.__module__.startswith("cistern")):
        names |= {*vars(base), *inspect.get_annotations(base)}
        for node in ast.walk(ast.parse(inspect.getsource(base))):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                names.add(node.attr)
    return sorted(name for name in names if not name.startswith("_"))


def public_names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            yield " ".join([f"{module.__name__}.{name}", *(members_of(value) if inspect.isclass(value) else [])])


def test_the_package_shows_the_released_names_and_no_others():
    assert list(public_names()) == Path(__file__).with_name("released_names.txt").read_text().splitlines()

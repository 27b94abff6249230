"""What is public stays public, and nothing becomes public by accident."""

import ast
from pathlib import Path

from tutorial_lib.course.export import owner_of

ROOT = Path(__file__).parents[1]
PROMISED = (ROOT / "tests" / "public_interface.txt").read_text(encoding="utf-8").splitlines()


def is_private(name):
    return name.startswith("_") and name != "__init__"


def definitions(body, prefix):
    """A line for each public name; a function's shows its parameters and their defaults."""
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                names = [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
                yield from (f"{prefix}.{name}" for name in names if not is_private(name))
        elif isinstance(node, ast.ClassDef) and not is_private(node.name):
            yield f"{prefix}.{node.name}"
            yield from definitions(node.body, f"{prefix}.{node.name}")
        elif isinstance(node, ast.FunctionDef) and not is_private(node.name):
            for each in ast.walk(node.args):
                if isinstance(each, ast.arg):
                    each.annotation = None
            yield f"{prefix}.{node.name}({ast.unparse(node.args)})"


def public_interface(exported=True):
    for path in sorted((ROOT / "tutorial_lib").rglob("*.py")):
        parts = path.relative_to(ROOT / "tutorial_lib").with_suffix("").parts
        if not any(map(is_private, parts)) and (exported or not owner_of(path)):
            yield from definitions(ast.parse(path.read_bytes()).body, ".".join(parts))


def honours(line, promise):
    """The same, or a function that has gained parameters with defaults at its end."""
    added = line.removeprefix(promise.removesuffix(")") + ", ")
    if added == line or not promise.endswith(")"):
        return line == promise
    arguments = ast.parse(f"def f({added}: ...").body[0].args
    return len(arguments.args) == len(arguments.defaults) and all(arguments.kw_defaults)


def test_only_additions_with_defaults_honour_a_promise():
    assert honours("m.f(a, b=1, *, c=2)", "m.f(a)")
    for line in "m.f(a, b)", "m.f(b)", "m.f(ab)", "m.f(a, *, c)", "m.g(a)":
        assert not honours(line, "m.f(a)")


def test_every_promised_name_is_still_there_with_its_parameters():
    now = {line.partition("(")[0]: line for line in public_interface()}
    assert not [line for line in PROMISED if not honours(now.get(line.partition("(")[0], ""), line)]


def test_ordinary_source_has_no_public_name_that_is_not_on_the_list():
    unlisted = sorted(set(public_interface(exported=False)) - set(PROMISED))
    assert not unlisted, "give these a leading underscore, or add them to public_interface.txt"

"""The statements in the user's files that an imported name rests on.

Workers import the files afresh, so they are read from disk here. Nothing is imported or run.
"""

import ast
import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec, resolve_name
from pathlib import Path

_NOT_THE_USERS = {"rlnb", "__main__", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Statement:
    text: str  # without comments and docstrings
    name: str | None  # what it defines; None if it may affect anything
    literal: str | None  # the name's value, if that is written out
    mentions: frozenset[str]
    imports: tuple[tuple[str, str | None], ...]  # each a module, and a name in it or None for all


def source_of(module: str, name: str | None) -> list[Statement]:
    """For a name in a module, or with None for all of it. Installed packages have none."""
    found: dict[tuple[str, int], Statement] = {}
    asked = [(module, name and name.partition(".")[0])]
    for module, name in asked:  # The list grows as imports are found.
        if not (path := _users_file(module)):
            continue
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for place, statement in _needed(_statements(path.read_bytes(), package), name):
            found[module, place] = statement
            asked += [each for each in statement.imports if each not in asked]
    return list(found.values())


def _users_file(module: str) -> Path | None:
    top, *inner = module.split(".")
    if top in _NOT_THE_USERS:
        return None
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    folders = [Path(each, *inner) for each in (spec and spec.submodule_search_locations) or ()]
    files = [file for f in folders for file in (f / "__init__.py", f.with_suffix(".py"))]
    for file in [Path(spec.origin)] if spec and spec.origin and not inner else files:
        installed = {"site-packages", "dist-packages"} & set(file.parts)
        if not installed and file.suffix == ".py" and file.is_file():
            return file
    return None


def _needed(statements: list[Statement], name: str | None) -> Iterator[tuple[int, Statement]]:
    """Leaves out the definitions that nothing mentions, so that a file can grow."""
    wanted: set[str | None] = {name, None}
    while True:
        whole = name is None or bool(wanted & {"globals", "eval"})
        needed = {n: each for n, each in enumerate(statements) if whole or each.name in wanted}
        if not (new := {word for each in needed.values() for word in each.mentions} - wanted):
            return iter(needed.items())
        wanted |= new


@functools.lru_cache(256)
def _statements(source: bytes, package: str) -> list[Statement]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # The worker that imports it will say more.
        return [Statement(ascii(source), None, None, frozenset(), ())]
    for owner in ast.walk(tree):
        if isinstance(owner, ast.Module | ast.ClassDef | ast.FunctionDef):
            owner.body = owner.body[ast.get_docstring(owner) is not None :]
    return [
        _statement(single, package)
        for node in tree.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'")
        for single in _one_name_each(node)
    ]


def _one_name_each(node: ast.stmt) -> list[ast.stmt]:
    if isinstance(node, ast.ImportFrom):
        return [ast.ImportFrom(node.module, [alias], node.level) for alias in node.names]
    return [ast.Import([alias]) for alias in node.names] if isinstance(node, ast.Import) else [node]


def _statement(node: ast.stmt, package: str) -> Statement:
    name: str | None = None
    literal = None
    match node:
        case ast.ClassDef(decorator_list=[]) | ast.FunctionDef(decorator_list=[]):
            name = node.name
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
            with suppress(ValueError, TypeError):
                literal = ast.unparse(value) if value and [ast.literal_eval(value)] else None
        case ast.ImportFrom(names=[alias]) if alias.name != "*":
            name = alias.asname or alias.name
    mentions = frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    return Statement(ast.unparse(node), name, literal, mentions, tuple(_imports(node, package)))


def _imports(statement: ast.stmt, package: str) -> Iterator[tuple[str, str | None]]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                module = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:  # Each may be a name in the module, or a submodule.
                    yield module, None if alias.name == "*" else alias.name
                    yield f"{module}.{alias.name}", None

"""A user's Python file, with the modules that it imports from beside it. Nothing is run here."""

import ast
import contextlib
import hashlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pgrun.core.errors import BadInput
from pgrun.core.syntax import parse_source
from pgrun.storage.files import check_readable

Sources = dict[Path, bytes]
"""By path within the file's folder. The file itself comes first."""
_MAX_BYTES, _MAX_FILES = 16 * 2**20, 1000
LIBRARIES = {*sys.stdlib_module_names, "pgrun", "jax", "flax", "optax", "numpy", "scipy"}
"""A neighbour with one of these names is not what an import means."""
_ENVIRONMENT_ACCESS = re.compile(r"(\w+\.)?(environ(\.get|\.setdefault)?|getenv)")
_WRITER = re.compile(r"(save|write|dump|\.to_(hdf|parquet|feather|netcdf))\w*$")
_NATIVE_FORMATS = (
    *(".h5", ".hdf5", ".nc", ".parquet", ".feather", ".arrow", ".safetensors", ".onnx"),
    *(".db", ".sqlite", ".sqlite3", ".duckdb", ".xml", ".urdf", ".png", ".jpg"),
)


def _imported(source: bytes, package: tuple[str, ...]) -> Iterator[list[str]]:
    """Dotted names, anywhere in the file. A syntax error is left for the import to report."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(parse_source(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                module = node.module.split(".") if node.module else []
                yield from ([*base, *module, alias.name] for alias in node.names)


def read_sources(path: Path) -> Sources:
    sources, pending = Sources(), [Path(path.name)]
    while pending:
        if (name := pending.pop()) in sources:
            continue
        if len(sources) == _MAX_FILES:
            raise BadInput(f"{path} imports over {_MAX_FILES:,} files from beside it, the limit.")
        sources[name] = check_readable(path.parent / name, _MAX_BYTES).read_bytes()
        for parts in _imported(sources[name], name.parent.parts):
            stems = [Path(*parts[:end]) for end in range(1, len(parts) + 1)]
            files = (f for stem in stems for f in (stem.with_suffix(".py"), stem / "__init__.py"))
            if parts[0] not in LIBRARIES:
                pending += [file for file in files if (path.parent / file).is_file()]
    return sources


def _walk_syntax(sources: Sources) -> Iterator[ast.AST]:
    """Yield the nodes of `sources`, except those that run only when a file is a script."""
    for source in sources.values():
        with contextlib.suppress(SyntaxError, ValueError):
            for statement in parse_source(source).body:
                if not (isinstance(statement, ast.If) and "__main__" in ast.dump(statement.test)):
                    yield from ast.walk(statement)


def find_variable_names(sources: Sources) -> set[str]:
    """Return the environment variables that `sources` read by a literal name and do not set."""
    read_names, written_names = set[str](), set[str]()
    for node in _walk_syntax(sources):
        if isinstance(node, ast.Subscript):
            owner, argument, is_write = node.value, node.slice, isinstance(node.ctx, ast.Store)
        elif isinstance(node, ast.Call) and node.args:
            owner, argument, is_write = node.func, node.args[0], False
        elif isinstance(node, ast.Compare):
            owner, argument, is_write = node.comparators[0], node.left, False
        else:
            continue
        is_text = isinstance(argument, ast.Constant) and isinstance(argument.value, str)
        if is_text and _ENVIRONMENT_ACCESS.fullmatch(ast.unparse(owner)):
            (written_names if is_write else read_names).add(ast.literal_eval(argument))
    return read_names - written_names


def uses_file_attribute(sources: Sources) -> bool:
    """Return whether `sources` can build a path from their own location."""
    return any(b"__file__" in source for source in sources.values())


def find_native_files(sources: Sources, directory: Path) -> dict[str, bool]:
    """Return the existing files that `sources` name in formats which native libraries open.

    Python's audit hooks do not see those reads. Each path maps to whether it is a literal one, as
    opposed to one that is built from the `directory` of `__file__`.
    """
    nodes = list(_walk_syntax(sources))
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    texts = sorted({value for value in constants if isinstance(value, str)})
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    writes = "".join(ast.unparse(x) for x in calls if _WRITER.search(ast.unparse(x.func)))
    names = [x for x in texts if x.lower().endswith(_NATIVE_FORMATS) and x not in writes]
    roots = [str(directory), str(directory.parent)] * uses_file_attribute(sources) + [""]
    files: dict[str, bool] = {}
    for name in names:
        candidates = ((root, os.path.join(root, x, name)) for root in roots for x in ["", *texts])
        for root, path in itertools.islice((c for c in candidates if os.path.isfile(c[1])), 1):
            files[path] = not root or os.path.isabs(name)
    return files


def digest(sources: Sources) -> str:
    """For a file with no neighbours, the SHA-256 of its content."""
    first, *others = sources
    named = repr(sorted((name.as_posix(), sources[name]) for name in others)) if others else ""
    return hashlib.sha256(sources[first] + named.encode()).hexdigest()

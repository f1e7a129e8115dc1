"""Imports a user's file and its neighbours, apart from all other modules.

They form a package whose name `storage/code_imports.py` chooses. So the jobs of a sweep share one
class, and two runs whose helpers or data files differ each get their own.
"""

import builtins
import contextlib
import pickle
import sys
import threading
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pgrun.core.errors import USER_MODULES, BadInput
from pgrun.core.generators import seed_generators
from pgrun.envs.check import explained
from pgrun.runs.env_set import apply_env_set
from pgrun.runs.jax_options import isolate_options
from pgrun.runs.read_hook import watch_module
from pgrun.storage.code_imports import CodeImport, get_code_import
from pgrun.storage.config import Job, get
from pgrun.storage.data_files import is_data_path
from pgrun.storage.inputs import CODE_KEYS, locate, split_suffix
from pgrun.storage.read_log import ReadLog, get_log_directory, has_saved_log
from pgrun.storage.sources import LIBRARIES, find_native_files
from pgrun.storage.trust import check_trust
from pgrun.xla.settings import pin_options

T = TypeVar("T")
_importing = threading.RLock()
_imported: dict[str, tuple[CodeImport, types.ModuleType]] = {}
"""Each package and its main module, by the package's name."""


def _module_name(file: Path) -> str:
    return ".".join(file.with_suffix("").parts).removesuffix(".__init__")


@contextlib.contextmanager
def _observe_imports(log: ReadLog, name: str) -> Iterator[None]:
    """Report to `log` the files of module `name`, from elsewhere on `sys.path`, as inputs."""
    package = name.partition(".")[0]
    module_count = len(sys.modules)
    yield
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    if package not in LIBRARIES and path and is_data_path(path, log.header.code_directory):
        for index, (other_name, module) in enumerate(list(sys.modules.items())):
            other_package = other_name.partition(".")[0]
            is_dependency = index >= module_count and other_package not in LIBRARIES
            if (other_package == package or is_dependency) and getattr(module, "__file__", None):
                log.observe_read(str(module.__file__))


class _Package:
    def __init__(self, code: CodeImport) -> None:
        self._code, self._sources, self._prefix = code, code.sources, code.package_name
        self._files: dict[str, Path | None] = {
            ".".join(folder.parts): None for file in self._sources for folder in file.parents
        }
        self._files |= {_module_name(file): file for file in self._sources}

    def load(self, name: str) -> types.ModuleType:
        with _importing:
            parent, _, last = name.rpartition(".")
            owner = self.load(parent if parent in self._files else "") if name else None
            if (full := f"{self._prefix}.{name}") not in sys.modules:
                module = sys.modules[full] = types.ModuleType(full)
                try:
                    self._execute(module, self._files[name])
                except BaseException:
                    del sys.modules[full]
                    raise
                if owner:
                    setattr(owner, last, module)
            return sys.modules[full]

    def _execute(self, module: types.ModuleType, file: Path | None) -> None:
        if file is None:
            return
        log = self._code.log
        module.__file__ = str(log.file_directory / file)
        watch_module(module, log)

        def own_import(
            name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0
        ) -> types.ModuleType:
            base = file.parts[: max(len(file.parts) - level, 0)] if level else ()
            dotted = ".".join(filter(None, (*base, name)))
            if dotted not in self._files or (dotted in LIBRARIES and not level):
                with _observe_imports(log, name):
                    return builtins.__import__(name, scope, local, fromlist, level)
            for item in (f"{dotted}.{item}".lstrip(".") for item in fromlist or ()):
                if item in self._files:
                    self.load(item)
            found = self.load(dotted)
            return found if fromlist else self.load(dotted.partition(".")[0])

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        source_path = str(self._code.source_path.parent / file)
        exec(compile(self._sources[file], source_path, "exec", dont_inherit=True), vars(module))


def _execute_package(code: CodeImport) -> types.ModuleType:
    """Execute the main module of `code`, and leave none of its modules behind if that fails."""
    try:
        with explained(f"Importing {code.source_path}"), isolate_options(code), pin_options():
            for path, is_literal in find_native_files(
                code.sources, code.log.file_directory
            ).items():
                code.log.observe_read(path, is_literal)
            return _Package(code).load(_module_name(Path(code.source_path.name)))
    except BaseException:
        for name in list(sys.modules):
            if name.startswith(f"{code.package_name}."):
                del sys.modules[name]
        raise


def _import_code(code: CodeImport) -> types.ModuleType:
    """Return the main module of `code`, which is executed on the first call."""
    if code.package_name not in _imported:
        # Unseeded draws at import are then the same in every process.
        with seed_generators(), _importing:
            if code.package_name not in _imported:
                _imported[code.package_name] = code, _execute_package(code)
    # After the import, which may itself set variables, as python-dotenv does.
    code.log.observe_variables(code.variable_names)
    return _imported[code.package_name][1]


def export_package(module_name: str) -> bytes:
    """Return what `import_package` needs to import the user's `module_name` in another process."""
    return pickle.dumps(_imported[module_name.partition(".")[0]][0])


def import_package(exported: bytes) -> types.ModuleType:
    """Import the package under the same name, and record its reads in the same runs."""
    return _import_code(pickle.loads(exported))


@contextlib.contextmanager
def record_reads(job: Job) -> Iterator[None]:
    """Add the files that its code reads meanwhile to the run directory of the saved `job`."""
    check_trust(job)
    with contextlib.ExitStack() as stack:
        for source in (locate(job, key) for key in CODE_KEYS if get(job.config, key)):
            if has_saved_log(source):
                log = get_code_import(job, source).log
                stack.enter_context(log.subscribe(get_log_directory(source)))
        yield


def own_object(
    job: Job, key: str, fits: Callable[[Any], bool], what: str
) -> tuple[types.ModuleType, str]:
    """The module and the name that a key such as `env.path` gives."""
    typed = str(get(job.config, key))
    with apply_env_set(job):
        module = _import_code(get_code_import(job, locate(job, key)))
    names = [name for name, value in vars(module).items() if fits(value)]
    name = split_suffix(key, typed)[1][1:]
    if name not in names:
        raise BadInput(f"{key}={typed} must be {what}. The file has: {', '.join(names) or 'none'}.")
    return module, name


def is_own(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith(USER_MODULES)


def own_class(job: Job, key: str, base: type[T], base_name: str) -> type[T]:
    fits = lambda value: isinstance(value, type) and issubclass(value, base) and value is not base
    return getattr(
        *own_object(job, key, fits, f"FILE.py:ClassName, naming a subclass of {base_name}")
    )

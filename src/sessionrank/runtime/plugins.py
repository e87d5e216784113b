"""Loading plugins, hashing their source for cache keys, and replicating them in worker processes."""

import ast
import hashlib
import importlib.util
import os
import pickle
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from sessionrank.errors import ConfigError
from sessionrank.registry import REGISTRIES, Entry

_FILE_MODULE_PREFIX = "sessionrank_plugin_"
_INSTALL_DIRECTORIES = frozenset({"site-packages", "dist-packages"})


@dataclass(frozen=True)
class _PluginFile:
    path: str
    source: bytes  # as it was executed; the file may have changed since


_plugin_files: dict[str, _PluginFile] = {}  # by module name


def load_plugin(plugin: str | os.PathLike[str]) -> ModuleType:
    """Run a plugin, so that it registers its models, features, metrics and readers.

    Args:
        plugin: The path of a Python file, or the name of an importable module. Loading an edited file
            again replaces its components.

    Returns:
        The plugin's module.
    """
    if not isinstance(plugin, str | os.PathLike):
        raise ConfigError(f"A plugin is a file path or a module name, not a {type(plugin).__name__}.")
    path = Path(plugin)
    is_file = path.suffix == ".py" or path.is_file()
    if is_file and not path.is_file():
        raise ConfigError(f"The plugin file {path} does not exist.")
    try:
        if not is_file:
            return importlib.import_module(str(plugin))
        path_digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:8]
        module_name = f"{_FILE_MODULE_PREFIX}{path.stem.replace('.', '_')}_{path_digest}"
        return _execute_file(module_name, _PluginFile(str(path.resolve()), path.read_bytes()))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        location = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise ConfigError(
            f"The plugin {plugin} failed to load{location}: {type(error).__name__}: {error}"
        ) from error


def _execute_file(module_name: str, file: _PluginFile) -> ModuleType:
    if _plugin_files.get(module_name) != file:
        module = sys.modules[module_name] = ModuleType(module_name)
        module.__file__ = file.path
        _plugin_files.pop(module_name, None)
        exec(compile(file.source, file.path, "exec"), vars(module))
        _plugin_files[module_name] = file
    return sys.modules[module_name]


def compute_source_digest(entries: Iterable[Entry]) -> str:
    """Return a digest of the plugin source of `entries`. It is empty if all are built in."""
    sources = [_read_source(entry) for entry in entries if not entry.is_builtin]
    return hashlib.sha256(b"\0".join(sources)).hexdigest() if sources else ""


def _read_source(entry: Entry) -> bytes:
    """Return the source of the entry's file or top-level package, and of its local imports."""
    top_level_name = entry.module_name.partition(".")[0]
    if file := _plugin_files.get(entry.module_name):
        sources = [file.source]
    else:
        sources = [path.read_bytes() for path in _list_source_files(top_level_name)]
    if not sources:
        import cloudpickle

        return cloudpickle.dumps(entry)  # defined interactively, so pickled with its bytecode
    visited_names = {top_level_name, "sessionrank", *sys.stdlib_module_names}
    for source in sources:  # the loop appends to `sources`
        for name in sorted(_find_imported_names(source) - visited_names):
            visited_names.add(name)
            sources += [path.read_bytes() for path in _list_source_files(name, local_only=True)]
    return b"\0".join(sources)


def _list_source_files(top_level_name: str, local_only: bool = False) -> list[Path]:
    """Return the Python files of a module or package, without importing it. `local_only` skips libraries."""
    if top_level_name == "__main__":
        origin, roots = getattr(sys.modules["__main__"], "__file__", None), None
    else:
        spec = importlib.util.find_spec(top_level_name)
        origin, roots = (spec.origin, spec.submodule_search_locations) if spec else (None, None)
    locations = [Path(location) for location in roots or ([origin] if origin else [])]
    return [
        path
        for location in locations
        if not local_only or _INSTALL_DIRECTORIES.isdisjoint(location.parts)
        for path in (sorted(location.rglob("*.py")) if roots else [location])
        if path.suffix == ".py" and path.is_file()
    ]


def _find_imported_names(source: bytes) -> set[str]:
    """Return the top-level names of all absolute imports, including those inside functions."""
    names = set()
    with suppress(SyntaxError):  # a package may hold files that are never imported
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


@dataclass(frozen=True)
class PluginSnapshot:
    """The registered plugins of one process, in a form that a worker with no shared disk can restore."""

    files: dict[str, _PluginFile]
    pickled_entries: bytes  # unpickled only after `files` have run, as they refer to those modules

    @classmethod
    def capture(cls) -> "PluginSnapshot":
        import cloudpickle

        entries = [
            {name: entry for name, entry in registry.entries.items() if not entry.is_builtin}
            for registry in REGISTRIES
        ]
        return cls(dict(_plugin_files), cloudpickle.dumps(entries))

    def restore(self) -> None:
        for module_name, file in self.files.items():
            _execute_file(module_name, file)
        for registry, entries in zip(REGISTRIES, pickle.loads(self.pickled_entries), strict=True):
            registry.entries.update(entries)

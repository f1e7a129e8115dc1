"""Pytrees as named arrays in safetensors files."""

import hashlib
import json
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
import safetensors
import safetensors.numpy

from pgrun.core.errors import BadInput
from pgrun.storage.files import write_atomically
from pgrun.storage.folder import Notes
from pgrun.storage.migration import FORMAT_VERSION, current_arrays

Arrays = dict[str, np.ndarray]
T = TypeVar("T")


def named(tree: object) -> Arrays:
    paths, _ = jax.tree.flatten_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}


def digest(arrays: Arrays) -> str:
    sha = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        sha.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return sha.hexdigest()


def save(path: Path, arrays: Arrays, notes: Notes | None = None) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps((notes or {}) | {"format": FORMAT_VERSION})
    metadata = {"notes": text, "sha256": _checksum(arrays, text)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def _checksum(arrays: Arrays, notes: str) -> str:
    return hashlib.sha256((digest(arrays) + notes).encode()).hexdigest()


def load(path: Path) -> tuple[Arrays, Notes]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise BadInput(f"{path} cannot be read: {error}") from error
    if metadata.get("sha256") != _checksum(arrays, metadata.get("notes", "")):
        raise BadInput(f"{path} is damaged: its checksum is wrong.")
    notes = json.loads(metadata["notes"])
    return current_arrays(arrays, notes.get("format", 1)), notes


def filled(template: T, arrays: Arrays, source: Path) -> T:
    """A pytree like `template`, with the saved leaves."""
    expected = named(template)
    for name, like in expected.items():
        if name not in arrays or arrays[name].shape != np.shape(like):
            problem = f"{name} is missing or has another shape"
            raise BadInput(f"{source} does not fit its config: {problem}.")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in expected])

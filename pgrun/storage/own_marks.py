"""Markers, in the user's data directory, of what this user has chosen to run or read."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs


def _get_marker_path(description: str) -> Path:
    name = hashlib.sha256(description.encode(errors="surrogateescape")).hexdigest()
    return platformdirs.user_data_path("pgrun") / "own_code" / name


def mark_as_own(description: str) -> None:
    """Record that this user asked for what `description` identifies."""
    with contextlib.suppress(OSError):
        (marker := _get_marker_path(description)).parent.mkdir(0o700, parents=True, exist_ok=True)
        marker.touch()


def is_marked(description: str) -> bool:
    return os.path.exists(_get_marker_path(description))

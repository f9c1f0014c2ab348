"""Checkpoint files: versioned, written atomically, and read without running any code."""

import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedline.sampling.randomness import Randomness, from_text, to_text
from feedline.system.generators import GLOBALS

BEST, LAST = "best.pt", "last.pt"
_FORMAT, _VERSION = "feedline checkpoint", 1


def save(path: Path, content: dict[str, Any]) -> None:
    """The file is the old checkpoint or the new one, whenever the program or the machine stops."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as stream:
            torch.save({"format": _FORMAT, "version": _VERSION, **content}, stream)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise ValueError(f"{path} is not a feedline checkpoint, or only a part of one")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise ValueError(f"{path} is not a feedline checkpoint: it is damaged, or holds more than data") from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a feedline checkpoint")
    if content.get("version") != _VERSION:
        raise ValueError(f"{path} has format version {content.get('version')}; this feedline reads {_VERSION}")
    return content


def plain(value: Any) -> Any:
    """Without NumPy's numbers and with paths as text, since `weights_only=True` refuses both."""
    if type(value) is dict:
        return {key: plain(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def random_state(device: torch.device, generator: torch.Generator | None) -> dict[str, Any]:
    return {
        "globals": to_text(Randomness(GLOBALS).states()),
        "loader": None if generator is None else generator.get_state(),
        device.type: None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device),
    }


def restore_random_state(state: dict[str, Any], device: torch.device, generator: torch.Generator | None) -> None:
    Randomness(GLOBALS).restore(from_text(state["globals"]))
    if generator is not None and state["loader"] is not None:
        generator.set_state(state["loader"])
    if state.get(device.type) is not None:
        torch.get_device_module(device).set_rng_state(state[device.type], device)

"""Noticing that a transform's settings have changed, quickly enough to ask before every call."""

from typing import Any

import numpy as np
import torch

from feedline.compiler.lowerings import walk


class Watch:
    def __init__(self, transform: Any) -> None:
        self._arrays: list[tuple[Any, Any]] = []
        self._settings = [(step, self._copy(vars(step))) for step, name in walk(transform) if name]
        self._default_dtype = torch.get_default_dtype()

    def _copy(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._copy(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self._copy, value))
        if isinstance(value, np.ndarray | torch.Tensor):
            self._arrays.append((value, value.tolist()))
        return value

    def sees_change(self) -> bool:
        try:
            return (
                any(vars(step) != settings for step, settings in self._settings)
                or any(array.tolist() != contents for array, contents in self._arrays)
                or torch.get_default_dtype() is not self._default_dtype
            )
        except (ValueError, RuntimeError):  # One array was replaced by another, and they compare element by element.
            return True

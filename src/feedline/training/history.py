"""What `fit` returns."""

from typing import Any

Record = dict[str, float]


class History(list[Record]):
    """A dict of figures for each epoch. `history["val_loss"]` gives one figure of all epochs."""

    def __init__(self, monitor: str, maximize: bool) -> None:
        super().__init__()
        self.monitor, self.maximize = monitor, maximize

    def __getitem__(self, key: Any) -> Any:
        return [record[key] for record in self] if isinstance(key, str) else super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        return bool(self) and key in self[0] if isinstance(key, str) else super().__contains__(key)

    def append(self, record: Record) -> None:
        if self.monitor not in record:
            raise ValueError(f"monitor must be one of {', '.join(record)}, not {self.monitor!r}")
        super().append(record)

    @property
    def best(self) -> Record:
        """The best epoch by the monitored figure; among equals, by the validation loss, and then the first."""
        sign = -1 if self.maximize else 1
        return min(self, key=lambda record: (sign * record[self.monitor], record.get("val_loss", 0)))

    @property
    def epochs_since_best(self) -> int:
        return len(self) - int(self.best["epoch"]) if self else 0


def describe(record: Record) -> str:
    shown = {name: value for name, value in record.items() if name.startswith(("train_", "val_"))}
    figures = (
        f"{name.replace('_', ' ', 1)} " + (f"{value:6.1%}" if name.endswith("accuracy") else f"{value:.4f}")
        for name, value in shown.items()
    )
    return "  ".join([f"epoch {record['epoch']:>2}", *figures, f"{record['seconds']:.1f} s"])


def print_epoch(record: Record) -> None:
    print(describe(record), flush=True)

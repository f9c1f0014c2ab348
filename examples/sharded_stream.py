"""An iterable dataset whose files are shared out among the workers.

Every worker runs the whole of `__iter__`. Unless each takes only its own files, every record comes once per worker.
"""

import json
import tempfile
from pathlib import Path

import torch

import feedline


class Records(feedline.IterableDataset):
    def __init__(self, files):
        self.files = sorted(files)

    def __iter__(self):
        worker = feedline.get_worker_info()  # None without workers
        for file in self.files[worker.id :: worker.num_workers] if worker else self.files:
            with open(file, encoding="utf-8") as lines:
                for record in map(json.loads, lines):
                    yield record["id"], torch.tensor(record["readings"])


def main(folder):
    for part in range(4):
        records = ({"id": n, "readings": [n / 2, n / 3]} for n in range(25 * part, 25 * (part + 1)))
        (folder / f"{part}.jsonl").write_text("\n".join(map(json.dumps, records)))

    for workers in (0, 2):
        loader = feedline.DataLoader(Records(folder.glob("*.jsonl")), batch_size=10, num_workers=workers)
        ids = torch.cat([ids for ids, readings in loader]).tolist()
        print(f"{workers} workers: {len(ids)} records, {len(set(ids))} different")


if __name__ == "__main__":  # Where workers are spawned, they import this file.
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

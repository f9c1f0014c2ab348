"""Shards for tests."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from pyarrow import parquet
from torchvision import transforms as T

from feedline.bench.photos import generate_photo

EXACT = T.Compose([T.CenterCrop(32), T.PILToTensor()])


def photo(seed, width=48, height=40, form="JPEG", **options):
    generate_photo(np.random.default_rng(seed), width, height).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def samples(count, first=0, **options):
    return [(photo(n, **options), n % 3) for n in range(first, first + count)]


def tar(files, form=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=form) as archive:
        for name, data in files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def webdataset_tar(pairs):
    return tar(
        file
        for n, (data, label) in enumerate(pairs)
        for file in ((f"{n:04}.jpg", data), (f"{n:04}.cls", b"%d" % label))
    )


def parquet_file(pairs, names=("ant", "bee", "cat"), rows=10, **more):
    images = pa.array(
        [{"bytes": data, "path": "a.jpg"} for data, _ in pairs], pa.struct({"bytes": pa.binary(), "path": pa.string()})
    )
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    table = pa.table({"image": images, "label": [label for _, label in pairs], **more})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    parquet.write_table(table.replace_schema_metadata(metadata), file := io.BytesIO(), row_group_size=rows)
    return file.getvalue()


def expected(pairs):
    """What Pillow and torchvision make of them under `EXACT`."""
    images = [EXACT(Image.open(io.BytesIO(data)).convert("RGB")) for data, _ in pairs]
    return [torch.stack(images), torch.tensor([label for _, label in pairs])]


def joined(batches):
    return [torch.cat(field) for field in zip(*batches, strict=True)]

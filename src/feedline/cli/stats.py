"""`feedline stats`."""

from feedline.cli.console import err, fail, out, progress_bar
from feedline.cli.images import Encoding, Images, PathColumn, Root, SheetName, SkipMissing, open_images


def stats(
    images: Images,
    root: Root = None,
    path: PathColumn = None,
    encoding: Encoding = None,
    sheet: SheetName = None,
    skip_missing: SkipMissing = False,
) -> None:
    """Print the mean and standard deviation of each channel, as a Normalize to paste."""
    from PIL.Image import DecompressionBombError

    from feedline.doctor.statistics import statistics

    dataset = open_images(images, root, skip_missing, path=path, label=False, encoding=encoding, sheet=sheet)
    try:
        with progress_bar() as bar:
            task = bar.add_task("measuring", total=len(dataset))
            measured = statistics(dataset, progress=lambda count: bar.advance(task, count))
    except (OSError, ValueError, SyntaxError, DecompressionBombError) as error:
        fail(error)
    err.print(f"every pixel of {len(dataset):,} images, from 0 to 1:")
    out.print(repr(measured))

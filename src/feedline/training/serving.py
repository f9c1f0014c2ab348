"""Starting TensorBoard."""

import contextlib
import io
import logging
from pathlib import Path


def start_tensorboard(folder: Path, port: int | None = None) -> str:
    """Serve the runs below `folder` on loopback until the program ends, and return the address.

    Without a port, it takes the first free one from 6006.
    """
    from tensorboard import program

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    options = [f"--logdir={folder.absolute()}", "--host=127.0.0.1", "--reload_multifile=true"]
    # It prints advice on TensorFlow and on its own options, none of which applies here.
    with contextlib.redirect_stderr(io.StringIO()):
        server = program.TensorBoard()
        server.configure(["tensorboard", *options, *([] if port is None else [f"--port={port}"])])
        try:
            return server.launch()
        except program.TensorBoardServerException as error:
            raise OSError(error.msg) from None

"""The package as a whole: which way its imports go, and what importing it needs."""

import ast
import re
from pathlib import Path

from support import run_script

import feedline

PACKAGE = Path(feedline.__file__).parent


def test_a_package_imports_only_from_those_above_it_in_the_architecture_page():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    order = re.findall(r"^\| `(\w+)/`", page, re.MULTILINE)
    assert sorted(order) == sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
    for rank, package in enumerate(order):
        for path in (PACKAGE / package).rglob("*.py"):
            imports = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom))
            names = [f"{node.module}.{alias.name}".split(".") for node in imports for alias in node.names]
            assert not {name[1] for name in names if name[0] == "feedline"} & set(order[rank + 1 :]), path


def test_it_imports_and_loads_without_what_windows_lacks(photos, tmp_path):
    source = """
        import ctypes, faulthandler, importlib, mmap, os, pathlib, pkgutil, select, signal, socket, sys
        # These have their own ways on each system, and choose when they are imported.
        import aiohttp, fsspec, numba, psutil, pyarrow, rich.console, torch.utils.tensorboard, torchvision, typer
        import torch, multiprocessing.connection

        for module, names in {
            os: "fork register_at_fork memfd_create sched_getaffinity sysconf pread pwrite",
            mmap: "MAP_PRIVATE MAP_SHARED MAP_ANONYMOUS PROT_READ PROT_WRITE MADV_HUGEPAGE",
            signal: "SIGKILL SIGUSR2 SIGBUS",
            socket: "send_fds recv_fds",
            select: "poll POLLIN",
            faulthandler: "register",
        }.items():
            for name in names.split():
                vars(module).pop(name, None)
        sys.modules.update(fcntl=None, resource=None, pwd=None)

        import feedline.system.mapping
        sys.platform, feedline.system.mapping.CAN_SHARE = "win32", False
        for module in pkgutil.walk_packages(feedline.__path__, "feedline."):
            if not module.name.endswith("preloaded"):
                importlib.import_module(module.name)
        sys.platform = "linux"  # for LLVM
        feedline.kernels.load_all()
        sys.platform = "win32"

        T = torchvision.transforms
        steps = T.Compose([T.Resize((9, 9)), T.ToTensor()])
        loader = feedline.DataLoader(dataset := feedline.ImageFolder(sys.argv[1], steps), 24)
        expected = torch.stack([image for image, _ in dataset])
        print(all(torch.equal(images, expected) for _ in range(2) for images, _ in loader), loader.stats().cache_hits)
    """
    assert run_script(tmp_path, source, photos)[0] == "True 24\n"

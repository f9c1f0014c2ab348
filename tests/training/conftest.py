import pytest
import torch

from feedline.bench.shapes import generate_shapes


@pytest.fixture(scope="session")
def shape_photos(tmp_path_factory):
    """48 photos of three classes that can be learnt. Tests must not change them."""
    generate_shapes(folder := tmp_path_factory.mktemp("shapes"), each=16)
    return folder


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """These models are too small to gain from more, and threads that spin are slow on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)

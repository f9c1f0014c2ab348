import pytest

from feedline.bench.shapes import generate_shapes


@pytest.fixture(scope="session")
def shape_photos(tmp_path_factory):
    """48 photos of three classes that can be learnt. Tests must not change them."""
    generate_shapes(folder := tmp_path_factory.mktemp("shapes"), each=16)
    return folder

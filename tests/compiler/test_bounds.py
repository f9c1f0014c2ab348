import os
import subprocess
import sys
from pathlib import Path

from support import run_script

TESTS = Path(__file__).parents[1]
CHECKED = {"NUMBA_BOUNDSCHECK": "1"}


def test_kernels_stay_within_their_arrays():
    chosen = [TESTS / "compiler/test_parity.py", TESTS / "images", TESTS / "loader/test_sources.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-k", "not each_step", *chosen]
    result = subprocess.run(command, env=os.environ | CHECKED, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]


def test_the_checks_cover_vector_loads(tmp_path):
    source = """
        import numba, numpy as np
        from feedline.kernels.lanes import LANES, add_weighted, store_clipped, sums_of

        @numba.njit
        def copy(pixels, at):
            store_clipped(pixels, 0, add_weighted(sums_of(0), pixels, at, 1), 0)

        for at in (0, 1, -1):
            try:
                print(copy(np.zeros(LANES, np.uint8), at))
            except IndexError:
                print("caught")
    """
    assert run_script(tmp_path, source, env=CHECKED)[0].split() == ["None", "caught", "caught"]

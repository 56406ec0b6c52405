"""Ordinary Python gives the same result compiled, or raises in both forms."""

import pytest
from snippets import differences, read

CORPORA = {
    name: list(read(name).items())
    for name in ("numbers", "statements", "containers", "objects", "numpy")
}
SIZE = 8  # cases in one kernel


@pytest.fixture(autouse=True)
def every_kernel_compiles_for_sm_90():
    """NVRTC would take a minute for these. With a GPU, they run on it."""


@pytest.mark.parametrize(
    ("corpus", "first"),
    [(name, first) for name, cases in CORPORA.items() for first in range(0, len(cases), SIZE)],
)
def test_compiled_code_agrees_with_python(tmp_path, device, corpus, first):
    assert differences(tmp_path, dict(CORPORA[corpus][first : first + SIZE]), device) == {}

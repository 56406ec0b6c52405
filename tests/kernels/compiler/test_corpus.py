"""Ordinary Python gives the same result compiled, or raises in both forms."""

import pytest
from snippets import differences, read


@pytest.mark.parametrize("corpus", ["numbers", "statements", "containers", "numpy"])
def test_compiled_code_agrees_with_python(tmp_path, device, corpus):
    assert differences(tmp_path, read(corpus), device) == {}

from fuzzer import fuzz


def test_random_programs_agree_with_python(tmp_path, device):
    assert fuzz(tmp_path, range(3), device) == {}

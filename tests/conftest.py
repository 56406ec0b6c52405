import gc
import hashlib
import os
import re
from contextlib import nullcontext

import pytest
import torch
from hypothesis import settings

from raydqn.kernels.compiler import cuda, launch

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ.pop("RAY_ADDRESS", None)  # tests start a private Ray, and never join the user's
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it once, when any test first imports it


# Workers take whole files in turn, so the longest go first. Ray's mostly wait, and are kept apart.
LONGEST = ("ray_failures", "as_is", "runners", "docs", "experiment", "packs", "ray_private")
LONGEST += ("gym_training", "ray_jobs", "corpus", "cards", "sac")


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


def pytest_collection_finish():
    """Searching all that is imported for garbage, again and again, takes a tenth of the time."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(autouse=True, scope="session")
def own_approvals(tmp_path_factory):
    """Tests neither add to the code that the user trusts, nor rely on it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    """So that a test's first weights do not depend on the tests before it."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """So that what a command prints does not depend on how busy the machine is."""
    monkeypatch.setattr("raydqn.base.progress.QUIET_SECONDS", float("inf"))


@pytest.fixture(autouse=True)
def built_in_one_process(request, monkeypatch):
    """`train` also builds the environment elsewhere, where a test's imports would take seconds."""
    if not request.node.get_closest_marker("other_process"):
        monkeypatch.setattr("raydqn.envs.audit.compared_elsewhere", lambda *_: nullcontext())


@pytest.fixture(scope="session")
def built_for_gpu(tmp_path_factory, worker_id):
    """A folder that all workers share, with an empty file for each kernel that has passed."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "built_for_gpu"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def every_kernel_compiles_for_sm_90(built_for_gpu):
    """Whatever a test runs on the CPU must also pass NVRTC, which needs no GPU.

    Of the kernels that differ only in their integer constants, one stands for all.
    """
    with launch.recorded_cuda_sources() as sources:
        yield
    if not torch.cuda.is_available():
        for source in sorted(sources):
            form = hashlib.sha256(re.sub(r"\(-?\d+LL\)", "", source).encode()).hexdigest()
            if not (passed := built_for_gpu / form).exists():
                assert cuda.compile_for("sm_90", source, "--Ofast-compile=max", "--minimal")
                passed.touch()

import importlib
import os
import signal
import sys
from pathlib import Path

import pytest
from product import Product

ROOT = Path(__file__).resolve().parents[2]


def pytest_addoption(parser):
    parser.addoption("--build-dir", type=Path, default=ROOT / "build", help="the CMake build folder")
    parser.addoption("--shared-data", type=Path, help="the folder of trained test models, vectors and schemas")


def pytest_configure():
    # A script's background jobs ignore these, and so would the programs that tests send them to.
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGQUIT, signal.SIG_DFL)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)


@pytest.fixture(scope="session")
def build_dir(request):
    return request.config.getoption("--build-dir").resolve()


@pytest.fixture(scope="session")
def shared_data(request):
    folder = request.config.getoption("--shared-data")
    if folder is None:
        pytest.skip("needs --shared-data FOLDER")
    return folder.resolve()


@pytest.fixture(scope="session")
def impasto(build_dir):
    """The product on the CPU."""
    return Product(build_dir, "cpu")


@pytest.fixture(scope="session")
def impasto_cuda(build_dir):
    product = Product(build_dir, "cuda")
    reason = product.why_no_device()
    if reason and os.environ.get("IMPASTO_REQUIRE_CUDA"):
        pytest.fail(reason)
    if reason:
        pytest.skip(f"needs a GPU: {reason}")
    return product


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def on_device(request):
    """The product on each device in turn."""
    return request.getfixturevalue("impasto" if request.param == "cpu" else "impasto_cuda")


@pytest.fixture(scope="session")
def api(build_dir):
    """The Python package, as the build folder has it."""
    sys.path.insert(0, str(build_dir / "python"))
    return importlib.import_module("impasto")


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """A folder that tests must not change."""
    from tiny_models import save_tiny_llama  # PyTorch takes seconds to import, and many tests need none

    return save_tiny_llama(tmp_path_factory.mktemp("llama"))

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def pytest_addoption(parser):
    parser.addoption("--build-dir", type=Path, default=ROOT / "build", help="the CMake build folder")
    parser.addoption("--shared-data", type=Path, help="the folder of trained test models, vectors and schemas")


@pytest.fixture(scope="session")
def build_dir(request):
    return request.config.getoption("--build-dir").resolve()


@pytest.fixture(scope="session")
def shared_data(request):
    folder = request.config.getoption("--shared-data")
    if folder is None:
        pytest.skip("needs --shared-data FOLDER")
    return folder.resolve()

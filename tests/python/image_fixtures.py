"""The tiny pipelines as fixtures, each made once. Tests must not change them."""

import functools

import pytest


@functools.cache
def made(base):
    import tiny_pipelines as tiny  # PyTorch takes seconds to import, and many tests need none

    root = base / "pipelines"
    klein = tiny.save_klein(root / "klein")
    tiny.variant_of(klein, root / "base", is_distilled=False)
    tiny.variant_of(klein, root / "kv", _class_name="Flux2KleinKVPipeline")
    tiny.save_ideogram(root / "ideogram", root / "ideogram-plain")
    tiny.save_bonsai(root / "bonsai", root / "decoder", root / "bonsai-plain")
    tiny.save_picture(root / "wide.png", 300, 262)
    tiny.save_picture(root / "small.png", 64, 99)
    return root


@pytest.fixture(scope="session")
def pipelines(tmp_path_factory):
    return made(tmp_path_factory.getbasetemp())


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

"""The tiny pipelines and two pictures, in one folder. Tests must not change them."""

import pytest


@pytest.fixture(scope="session")
def pipelines(tmp_path_factory):
    import tiny_pipelines as tiny  # PyTorch takes seconds to import, and many tests need none

    root = tmp_path_factory.mktemp("pipelines")
    klein = tiny.save_klein(root / "klein")
    tiny.variant_of(klein, root / "base", is_distilled=False)
    tiny.variant_of(klein, root / "kv", _class_name="Flux2KleinKVPipeline")
    tiny.save_ideogram(root / "ideogram", root / "ideogram-plain")
    tiny.save_bonsai(root / "bonsai", root / "decoder", root / "bonsai-plain")
    tiny.save_picture(root / "wide.png", 300, 262)
    tiny.save_picture(root / "small.png", 64, 99)
    return root

import pytest
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from tests.support.blender import build_test_data, find_blender_executable, make_blender_environment

MODEL_ID = "facebook/dinov2-small"  # `canon_core.perception.dinov2.DINOV2_MODEL_ID`, without the import of torch

collect_ignore = ["in_blender"]  # test_wheels.py runs those in a separate process


@pytest.fixture(scope="session")
def built_extension(tmp_path_factory):
    # Blender's online access is off in the tests, so the engine cannot download the model itself.
    for filename in ("config.json", "model.safetensors"):
        if not try_to_load_from_cache(MODEL_ID, filename):
            hf_hub_download(MODEL_ID, filename)
    return build_test_data(tmp_path_factory.mktemp("extension"))


@pytest.fixture(scope="session")
def blender():
    return find_blender_executable() or pytest.skip("needs a Blender executable: run tools/install_blender.sh")


@pytest.fixture
def blender_environment(built_extension, tmp_path):
    return make_blender_environment(built_extension, tmp_path / "home")

import os

import pytest
from hypothesis import settings

os.environ["TUTORIAL_LIB_OFFLINE"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shakespeare():
    """Tiny Shakespeare. Without it a test skips, or fails if TUTORIAL_LIB_REQUIRE_DATA is set."""
    from tutorial_lib.text.corpora import default_corpus

    corpus = default_corpus()
    if corpus.name != "tinyshakespeare":
        stop = pytest.fail if os.environ.get("TUTORIAL_LIB_REQUIRE_DATA") else pytest.skip
        stop("needs tiny Shakespeare: python -m tutorial_lib download tinyshakespeare")
    return corpus.text

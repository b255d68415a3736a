import pytest
from support import STARTED

import torchbeast_ext

SMALL = {
    "env": "MiniGrid-MultiRoom-N2-S4-v0",
    "num_envs": 8,
    "unroll_length": 16,
    "hidden_size": 16,
    "total_steps": 640,
}


@pytest.fixture(autouse=True)
def _nothing_outlives_a_failed_test():
    before = len(STARTED)
    yield
    for process in STARTED[before:]:
        process.kill()


@pytest.fixture
def train(tmp_path):
    """`torchbeast_ext.train`, small and in a temporary folder unless told otherwise."""
    return lambda **settings: torchbeast_ext.train(**{**SMALL, "savedir": tmp_path, **settings})

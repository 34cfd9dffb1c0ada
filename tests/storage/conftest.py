import pytest

import nearkin


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.knn"


@pytest.fixture
def save_and_load(path):
    def round_trip(model):
        model.save(path)
        return nearkin.load(path)

    return round_trip

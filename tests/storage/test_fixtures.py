"""Every released model file must load. If a test fails, fix the code, never the fixture."""

import json

import pytest
from storage.samples import NAMES, collect_outputs, update_model
from storage.write_fixtures import FIXTURES, deserialize_queries, to_json

import nearkin
from nearkin.storage.migrations import FORMAT_VERSION


def assert_close(actual, expected):
    """Another CPU may round exp and log differently, which changes a float32 by one ULP."""
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-7, nan_ok=True)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("*/*.knn")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_fixture_gives_recorded_outputs_and_can_be_updated(save_and_load, file):
    recorded = json.loads(file.with_suffix(".json").read_text())
    model, queries = nearkin.load(file), deserialize_queries(recorded["queries"])
    assert type(model) is getattr(nearkin, recorded["kind"])
    actual = json.loads(to_json(collect_outputs(model, queries)))
    for method, expected in recorded["answers"].items():
        assert_close(actual[method], expected)
    updated = update_model(model, queries)
    assert to_json(collect_outputs(save_and_load(updated), queries)) == to_json(
        collect_outputs(updated, queries)
    )


def test_every_version_has_fixtures_and_newest_covers_all_samples():
    assert all(any(FIXTURES.glob(f"v{version}/*.knn")) for version in range(1, FORMAT_VERSION + 1))
    assert {file.stem for file in FIXTURES.glob(f"v{FORMAT_VERSION}/*.knn")} >= set(NAMES)

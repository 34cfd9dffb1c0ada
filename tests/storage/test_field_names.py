"""The keys of a model file are listed explicitly, so a new setting could be omitted."""

from dataclasses import fields

from nearkin.auto.model_serialization import serialize_settings
from nearkin.tuning.settings import Settings


def test_serialize_settings_covers_every_portable_setting():
    expected = {field.name for field in fields(Settings)} - {"task", "threads", "device"}
    assert serialize_settings(Settings("regression")).keys() == expected

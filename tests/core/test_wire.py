import importlib
import pkgutil
import re

import pytest

import foldstat
from foldstat.core import wire
from foldstat.core.record_tags import CLASS_PATHS_BY_TAG
from foldstat.reducers.row_counts import RowCounts

# Sources that exist only inside a compiled module, and scripts.
NOT_IMPORTABLE = re.compile(r"\.kernel(\.|$)|array_types|key_columns|compilation|__main__|_task$")


def list_subclasses(base_class):
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from list_subclasses(subclass)


def test_every_built_in_record_has_exactly_one_tag():
    for module in pkgutil.walk_packages(foldstat.__path__, "foldstat."):
        if not NOT_IMPORTABLE.search(module.name):
            importlib.import_module(module.name)
    paths = {f"{record.__module__}.{record.__name__}" for record in list_subclasses(wire.Record)}
    built_in_paths = {path for path in paths if path.startswith("foldstat.")}
    assert sorted(CLASS_PATHS_BY_TAG.values()) == sorted(built_in_paths)


def test_a_record_is_encoded_by_its_tag_and_not_by_its_module():
    data = wire.encode(RowCounts(used=3))
    assert b'"row_counts"' in data and b"reducers" not in data
    assert wire.decode(data) == RowCounts(used=3)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("VERSION", 1, "has format 1"), ("__version__", "0.0.9", "from foldstat 0.0.9")],
)
def test_a_state_of_another_format_or_release_is_refused(monkeypatch, name, value, message):
    with monkeypatch.context() as patch:
        patch.setattr(wire, name, value)
        data = wire.encode(RowCounts(used=3))
    with pytest.raises(foldstat.InputError, match=message):
        wire.decode(data)

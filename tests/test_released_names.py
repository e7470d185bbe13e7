"""The names that the user docs of release 0.1.0 show."""

import pkgutil

import pytest

RELEASED_NAMES = {
    "foldstat": "run Job Result FoldstatError InputError UsageError __version__",
    "foldstat:Job": "configure_options option columns skips rejects prepare finish present chart "
    "plan run",
    "foldstat:Result": "table rows",
    "foldstat.mappers.fec": "Gifts",
    "foldstat.mappers.medicare": "Medicare",
    "foldstat.mappers.brfss": "Brfss",
    "foldstat.mappers.any_input": "AnyInput",
    "foldstat.passes": "Pass step",
    "foldstat.reducers.state:State": "merge",
    "foldstat.reducers.keyed_sums:KeyedSums": "of totals",
    "foldstat.reducers.moments:Moments": "of",
    "foldstat.reducers.value_counts:ValueCounts": "of",
}


@pytest.mark.parametrize(("owner_path", "names"), RELEASED_NAMES.items())
def test_released_names_exist(owner_path, names):
    owner = pkgutil.resolve_name(owner_path)
    assert [name for name in names.split() if not hasattr(owner, name)] == []

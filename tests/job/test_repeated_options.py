"""A repeated option accumulates or is refused, and an ignored option is refused."""

import pytest
from helpers import assert_command_fails, get_table_rows

import foldstat
from foldstat.core.errors import UsageError
from foldstat.job import option_types
from foldstat.jobs.base.table import TableJob

TABLE = b"a,b,v\nx,1,1\nx,2,5\ny,2,7\n"


class JobWithOptions(TableJob):
    def configure_options(self):
        self.option("--least", type=float, default=1.0)
        self.option("--labels", action="extend", type=option_types.parse_names, default=["all"])
        self.option("--sizes", nargs="+", type=int)
        self.option("--on", dest="is_on", action="store_true")
        self.option("--off", dest="is_on", action="store_false")


def test_list_option_accumulates():
    rows = get_table_rows("group-by --by a --by b --stats n --stats share", stdin=TABLE)
    assert rows == get_table_rows("group-by --by a,b --stats n,share", stdin=TABLE)


def test_list_option_replaces_its_default():
    (row,) = get_table_rows("percentiles --of v --levels 0 --levels 100", stdin=TABLE)
    assert row == {"n": 3, "p0": 1, "p100": 7}


def test_conditions_are_joined_by_and():
    rows = get_table_rows("group-by --where 'v = 1 or v = 7' --where 'b = 2' --of v", stdin=TABLE)
    assert (rows[0]["n"], rows[0]["sum"]) == (1, 7)


@pytest.mark.parametrize("options", ["--of v --of v", "--of v --by a --by a", "--of v -q -q"])
def test_equal_values_are_accepted(options):
    assert get_table_rows(f"group-by {options}", stdin=TABLE)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("group-by --of v --of b", "--of: given twice"),
        ("group-by -o a.csv --output b.csv", "--output: given twice"),
        ("group-by --separator , --separator ';'", "--separator: given twice"),
        ("group-by --by a,b --by A", "--by: a name is repeated"),
        ("histogram --of v --range 0,5 --range 6,9", "--range takes two numbers"),
        ("train --hidden 4 --hidden 8", "--hidden: given twice"),
        ("group-by --live-window 5", "--live-window needs --live"),
        ("group-by --mapper --reducer", "only one of --mapper"),
        ("group-by --spark", "-r spark"),
        ("group-by --step-num 1", "only step 0"),
        ("group-by --deprecated", "is for --help"),
        ("group-by --verbose", "choose one with -r"),
        ("group-by --workers 1 --num-cores 2", "give only one"),
        ("group-by --no-cat-output", "needs -o"),
        ("knn --formula 'a ~ v' --leave-one-out --seed 0", "--seed is for --holdout"),
        ("knn --formula 'a ~ v' --leave-one-out --distance hamming --scale z", "does nothing"),
        ("cluster --by a -k 2 --seed 1", "--seed is for"),
        ("acf --time b --of v --keep-strays", "--keep-strays is for dates"),
    ],
)
def test_conflicting_or_ignored_option_is_refused(command, expected_message):
    assert expected_message in assert_command_fails(2, command, stdin=TABLE)


def test_options_of_a_user_job():
    assert JobWithOptions([]).options.labels == ["all"]
    options = JobWithOptions(["--labels=a", "--labels=b,c", "--sizes=1", "--sizes=2"]).options
    assert (options.labels, options.sizes) == (["a", "b", "c"], [1, 2])
    for arguments in (["--least=1", "--least=2"], ["--on", "--off"]):
        with pytest.raises(UsageError, match="given twice"):
            JobWithOptions(arguments)


def test_api_refuses_two_spellings_of_an_option():
    with pytest.raises(UsageError, match="given twice"):
        foldstat.run("group-by", "-", o="a.csv", output="b.csv")

"""The messages for invalid option values."""

import argparse

import pytest
from helpers import assert_command_fails

from foldstat.job import option_types


@pytest.mark.parametrize(
    ("parse_value", "text", "expected_message"),
    [
        (option_types.parse_names, "a\nb", "names separated by commas"),
        (option_types.parse_number, "ten", "'ten' is not a number"),
        (option_types.parse_number, "inf", "'inf' is not a finite number"),
        (option_types.parse_numbers, "1,x", "'x' is not a number"),
        (option_types.parse_probability, "nan", "'nan' is not a finite number"),
        (option_types.parse_count, "1.5", "'1.5' is not an integer"),
        (option_types.parse_positive_integer, "", "'' is not an integer"),
        (option_types.parse_seconds, "5s", "'5s' is not a number"),
        (option_types.parse_seconds, "0", "must be from 0.01"),
    ],
)
def test_invalid_text_raises_argument_type_error(parse_value, text, expected_message):
    with pytest.raises(argparse.ArgumentTypeError, match=expected_message):
        parse_value(text)


def test_command_reports_option_and_value():
    message = assert_command_fails(2, "describe --max-rejects many")
    assert "--max-rejects: 'many' is not an integer" in message

import pytest

from scdecneo._cli.argument_formatting import format_option
from scdecneo._cli.commands import cli


@pytest.mark.parametrize(
    ("command_name", "argument", "value", "expected"),
    [
        ("comberons", "group", ["a", "b"], "--group 'a' --group 'b'"),
        ("comberons", "sample_key", ..., "--sample-key"),
        ("comberons", "sender", [["a", "b"]], None),
        ("communication", "sender", [["a", "b"]], None),
    ],
)
def test_an_argument_is_formatted_as_an_option_if_one_can_express_it(command_name, argument, value, expected):
    assert format_option(cli.commands[command_name], argument, value) == expected

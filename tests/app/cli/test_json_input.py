import pytest

from callboard.cli.values import parse_json
from callboard.spec.errors import Refused


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"n": NaN}', "this is not JSON, which has no NaN"),
        ('{"n": 1,}', "remove the comma"),
        ('// note\n{"n": 1}', "JSON has no comments"),
        ('```json\n{"n": 1}\n```', "remove the Markdown fence"),
    ],
)
def test_input_that_is_nearly_json_is_refused_with_its_cause(text, said):
    with pytest.raises(Refused, match=said):
        parse_json(text, "in.json")

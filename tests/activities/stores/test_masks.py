import base64
import html
import json
import logging
from urllib.parse import quote, quote_plus

import pytest

from callboard.activities.secrets.masks import Masks, log_masks

SECRET = "p@ss w/rd\"<é>'+9"


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        quote_plus,
        html.escape,
        lambda text: json.dumps(text)[1:-1],
        lambda text: repr(text.encode())[2:-1],
        lambda text: text.encode().hex(),
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    ],
)
def test_a_secret_is_masked_in_its_common_spellings(spell):
    assert Masks([SECRET]).in_text(f"[{spell(SECRET)}]") == "[***]"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_is_masked_inside_basic_authentication(user):
    masked = Masks([SECRET]).in_text(base64.b64encode(f"{user}:{SECRET}".encode()).decode())
    assert "***" in masked
    assert len(masked) <= 13


@pytest.mark.parametrize(
    "secret",
    [
        "postgresql://app:s3cr%40t@db:5432/shop",
        "postgresql://app:s3cr@t@db/shop",
        "postgresql://db/shop?user=app&password=s3cr%40t",
        "host=db password='s3cr@t' user=app",
        "Bearer s3cr@t\n",
        '{"user": "app", "access_token": "s3cr\\u0040t"}',
    ],
)
def test_the_credential_inside_a_secret_is_masked_alone(secret):
    assert Masks([secret]).in_text("app was refused with s3cr@t at db") == "app was refused with *** at db"


def test_values_are_masked_at_any_depth_and_keep_their_types():
    value = {"opensesame": [b"-opensesame-", ("xopensesame",), {"opensesame"}], "pin": 4711, "n": 200}
    assert Masks(["opensesame", "4711", "200"]).in_value(value) == {
        "***": [b"-***-", ("x***",), {"***"}],
        "pin": "***",
        "n": 200,
    }


def test_a_short_secret_is_masked_only_where_it_stands_alone_and_an_empty_one_nowhere():
    assert Masks(["code", ""]).in_text("status_code: encoded code.") == "status_code: encoded ***."


def test_log_records_are_masked_with_their_tracebacks(caplog):
    log_masks().add(SECRET)
    logging.getLogger("library").error("sent %s", SECRET, exc_info=ValueError(SECRET))
    assert "sent ***" in caplog.text
    assert "ValueError: ***" in caplog.text

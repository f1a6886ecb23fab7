import base64
import html
import json
import logging
import random
import re
import textwrap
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


def random_secrets(count, length):
    chance = random.Random(length)
    return [base64.b85encode(chance.randbytes(length)).decode()[:length] for _ in range(count)]


@pytest.fixture(scope="module", params=[0, 40], ids=["alone", "among many"])
def others(request):
    return random_secrets(request.param, 20)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.b16encode])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\n    ", "\\n", "\\\\r\\\\n"])
def test_an_encoded_secret_is_masked_wherever_its_lines_break(others, encode, line_break):
    for secret in (*random_secrets(1, 9), *random_secrets(1, 90)):
        masks = Masks([*others, secret])
        for before in range(58):
            encoded = encode(bytes(before) + secret.encode() + bytes(3)).decode()
            wrapped = line_break.join(re.findall(".{1,76}", encoded))

            for masked in (masks.in_text(wrapped), masks.in_value([wrapped.encode()])[0].decode()):
                left = masked.replace(line_break, "").strip("A0=").split("***")
                assert len(left) == 2
                assert max(map(len, left)) <= 1


def test_a_key_of_several_lines_is_masked_when_it_is_indented():
    key = "-----BEGIN KEY-----\n" + base64.encodebytes(bytes(range(200))).decode() + "-----END KEY-----"
    assert Masks([key]).in_text(f"key: |\n{textwrap.indent(key, '  ')}\nnext: 1") == "key: |\n  ***\nnext: 1"


def test_words_that_spell_a_short_secret_are_left_alone():
    assert Masks(["opensesame"]).in_text("open sesame") == "open sesame"


def test_a_secret_is_found_across_the_portions_of_a_long_text():
    *others, secret = random_secrets(40, 20)
    masks = Masks([*others, secret])
    for before in range(2**16 - 24, 2**16 + 4):
        assert masks.in_text("." * before + secret + ".").strip(".") == "***"


def test_the_first_secrets_and_the_latest_are_kept_and_the_rest_make_room(monkeypatch):
    monkeypatch.setattr("callboard.activities.secrets.masks._REMEMBERED", 10)
    secrets = random_secrets(50, 12)
    masks = Masks([*secrets[:45], secrets[35], *secrets[45:]])

    assert [n for n, secret in enumerate(secrets) if masks.in_text(secret) == "***"] == [*range(10), 35, *range(41, 50)]

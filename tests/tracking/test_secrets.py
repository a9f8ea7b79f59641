import json

import pandas as pd
import pytest

from distbench.tracking.secrets import REDACTED, SecretRedactor, redact_secrets

SECRET_NAMES = [
    "password",
    "PASSWD",
    "db_pass",
    "pwd",
    "passphrase",
    "accessToken",
    "auth_token2",
    "authtoken",
    "apiKey",
    "APIKey",
    "X-Api-Key",
    "openai_key",
    "key",
    "client_secret",
    "credentials",
    "auth",
    "Authorization",
    "Cookie",
    "sasToken",
]
SECRET_TEMPLATES = [
    "postgresql://me:{}@db/x",
    "postgresql+psycopg://me@server:{}@db:5432/x",
    "redis://:{}@cache",
    "https://{}@host/repo.git",
    "https://host:8443/x?a=1&sig={}&b=2",
    "host=db user=me password={} port=1",
    "host=db password='{} and more'",
    "Driver={{ODBC Driver 18}};Uid=me;Pwd={{{}}};",
    "Server=db;Password={} and more;User Id=me",
    "AccountName=a;AccountKey={}==;EndpointSuffix=x",
    "jdbc:oracle:thin:scott/{}@db:1521:x",
    "me:{}@tcp(db:3306)/x",
    "Bearer {}",
    "Authorization: Negotiate {}",
    "X-Auth-Token: {}",
    '{{"user": "me", "token": "{}"}}',
    "tool --api-key {} --fast",
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
]
SECRET = "FAKE_marker"


@pytest.mark.parametrize(
    "settings",
    [
        *({name: SECRET} for name in SECRET_NAMES),
        *({"to": form.format(SECRET)} for form in SECRET_TEMPLATES),
        {"auth": ["me", SECRET]},
        {"headers": [["Authorization", SECRET]]},
        {"arguments": ["--password", SECRET]},
    ],
    ids=str,
)
def test_secret_is_redacted_from_settings_and_messages(settings):
    assert SECRET not in json.dumps(redacted := redact_secrets(settings))
    assert redact_secrets(redacted) == redacted
    if "and more" not in str(settings) and "==" not in str(settings):
        assert SECRET not in SecretRedactor.from_settings(settings).redact_message(
            f"'{SECRET}' was refused"
        )


@pytest.mark.parametrize("password", ["sl/ash", "12/34", "a@b:c", "two words", "a,b,c", "a%2Fb"])
def test_url_password_is_redacted_and_host_is_preserved(password):
    assert redact_secrets(f"mysql://me:{password}@db/x") == f"mysql://{REDACTED}@db/x"


def test_non_secret_settings_are_unchanged():
    settings = {
        "max_tokens": 500,
        "two_pass": True,
        "n_pass": 200,
        "pass_rate": 0.5,
        "monkey": "x",
        "group_key": "id",
        "password_env": "DB_PASSWORD",
        "key_file": "/k",
        "token": None,
        "path": "/a@b/c",
        "url": "http://host:80/a@b?x=1",
        "columns": ["token", "amount"],
        "note": "Basic features only. KeyError: 'age'",
    }
    assert redact_secrets(settings) == settings


def test_escaped_or_truncated_secret_is_redacted():
    redactor = SecretRedactor.from_settings({"password": "FAKE\\p/w  x", "pin": 1234})
    for text in [repr("FAKE\\p/w  x"), "FAKE%5Cp%2Fw%20%20x", "FAKE\\p/w x", "with FAKE\\p..."]:
        assert "FAKE" not in redactor.redact_message(text)
    assert redactor.redact_message("1234 of 51234") == f"{REDACTED} of 51234"


def test_table_redaction_preserves_public_names_and_rules():
    redactor = SecretRedactor.from_settings(
        {"password": "fraud", "token": SECRET}, public=["fraud"]
    )
    table = pd.DataFrame({"dataset": "fraud", "model_text": ["pin = 0", SECRET, None], "n": 1})
    table["error"] = ["", "no route to ftp://me:other@host", None]
    expected = table.assign(model_text=["pin = 0", REDACTED, None])
    expected["error"] = ["", f"no route to ftp://{REDACTED}@host", None]
    pd.testing.assert_frame_equal(redactor.redact_table(table), expected)

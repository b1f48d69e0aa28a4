import pytest

from retinue.core.graph.tokens import mask_tokens


@pytest.mark.parametrize(
    "code",
    [
        'f"https://{user}:{password}@{host}"',
        "`https://${user}:${password}@${host}`",
        "git clone https://ci:$CI_TOKEN@example.org/a",
        '"https://%s:%s@%s"',
        "'https://'+user+':'+word+'@'+host",
        "https://user:<token>@example.org",
        "postgres://postgres:postgres@localhost/test",
        '"sk-loading-spinner-container-large-variant"',
        "sk-spinner-3d-large-variant-2x",
        "process.env.npm_config_user_agent_v2",
        "hf_downloadModelWeights_fromCache()",
    ],
)
def test_code_stays_as_it_is(code):
    assert mask_tokens(code, "X") == code


@pytest.mark.parametrize(
    "secret",
    [
        "ghp_" + "a1B2" * 9,
        "ghp_" + "a" * 36,
        "sk-proj-" + "Zq3-x_8K" * 6,
        "AKIA" + "QWERTYUI" * 2,
        "xoxb-" + "1234567890-" * 2 + "abcd",
        "eyJ" + "hbGciOiJI.".join("abc")[:-1] + "SflKxwRJS",
    ],
)
def test_a_token_is_masked(secret):
    assert mask_tokens(f"key = '{secret}'", "X") == "key = 'X'"


@pytest.mark.parametrize("password", ["hunter2pass", "p%40ss-word", "$3cr3t!", "it's"])
def test_a_password_in_a_url_is_masked(password):
    assert mask_tokens(f"https://me:{password}@example.org", "X") == "https://me:X@example.org"

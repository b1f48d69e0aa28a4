"""Settings, and the home that holds them."""

import os
import re
import shutil
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from retinue import BadInput, Host, run_graph
from retinue.host.config.home import Home
from retinue.host.config.locks import try_lock
from retinue.host.config.settings import Settings, load_settings, warn_of_unknown_variables
from retinue.host.slots import SandboxSlots
from retinue.jobs.saved_options import SavedOptionsStore
from retinue.runtime.client.embedded_server import EmbeddedServer
from retinue.testing import ScriptedModel
from tests.needs import until
from tests.runs import ROOT, graph, team
from tests.runtime.hosts import ANSWER

PASTED = "sk-pasted-key"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def loaded(file="", **variables):
        (tmp_path / "settings.toml").write_bytes(os.fsencode(file))
        monkeypatch.setenv("RETINUE_HOME", str(tmp_path))
        for name, value in variables.items():
            monkeypatch.setenv(f"RETINUE_{name}", value)
        return load_settings()

    return loaded


def test_a_variable_beats_the_file_unless_it_is_empty(load):
    file = '\ufeffmax_sandboxes = 4\nbackend = "docker"\nmounts = ["~/data"]\nbridge_listen = 8000'
    found = load(
        file,
        MAX_SANDBOXES="5",
        BACKEND="",
        ALLOWED_REPOS="/a::/b",
        MONITOR_LISTEN="[::]:9464",
        LOG_LEVEL="DEBUG",
    )

    assert (found.max_sandboxes, found.backend, found.log_level) == (5, "docker", "debug")
    assert found.mounts == (Path.home() / "data",)
    assert found.allowed_repos == (Path("/a"), Path("/b"))
    assert (found.bridge_listen, found.monitor_listen) == (("127.0.0.1", 8000), ("::", 9464))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_SANDBOXES", "0"),
        ("MAX_SANDBOXES", "1.5"),
        ("MAX_SANDBOXES", PASTED),
        ("SWEEP_SECONDS", "-1"),
        ("DRAIN_SECONDS", "inf"),
        ("MACHINE_TIMEOUT_SECONDS", "nan"),
        ("SECRET", PASTED),
        ("LOG_LEVEL", PASTED),
        ("UI_URL", PASTED),
        ("BRIDGE_URL", f"https://me:{PASTED}@example.org"),
        ("BRIDGE_LISTEN", PASTED),
        ("MONITOR_LISTEN", "0.0.0.0:70000"),
        ("PROVIDERS", PASTED),
        ("PROVIDERS", f'["{PASTED}"]'),
        ("PROVIDERS__MINE", PASTED),
        ("PROVIDERS__MINE__API_KEY", PASTED),
        ("PROVIDERS__MINE__KEY", PASTED),
        ("SECRETS", f'{{"token": ["{PASTED}"]}}'),
    ],
)
def test_a_bad_variable_is_named_and_its_value_is_not_repeated(name, value, load):
    with pytest.raises(BadInput, match=f"RETINUE_{name.partition('__')[0]}") as refusal:
        load(**{name: value})
    assert PASTED not in str(refusal.value)


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("max_sandbox = 4", 'unknown setting "max_sandbox". Did you mean "max_sandboxes"'),
        ("maxSandboxes = 4", 'Did you mean "max_sandboxes"'),
        ('home = "/srv"', "set RETINUE_HOME"),
        (f"secret = {PASTED}", "cannot read the settings.*line 1"),
        ("\udcff", "cannot read the settings"),
        ("mounts = 7", "the setting mounts"),
        ('task_queue = ""', "the setting task_queue"),
        ("bridge_listen = true", "HOST:PORT"),
        (f'[providers.mine]\nbase_url = "x"\nkey = "{PASTED}"', "providers.mine.key"),
        ("max_sandboxes = 0\nsweep_seconds = 0", "(?s)max_sandboxes.*sweep_seconds"),
    ],
)
def test_a_bad_file_is_named_and_its_values_are_not_repeated(file, named, load):
    with pytest.raises(BadInput, match=named) as refusal:
        load(file)
    assert "settings.toml" in str(refusal.value)
    assert PASTED not in str(refusal.value)


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        ("MAX_SANDBOX", "MAX_SANDBOXES"),
        ("BLOB", "BLOBS"),
        ("SECRET__TOKEN", "SECRETS__TOKEN"),
        ("PROVIDER__MINE__BASE_URL", "PROVIDERS__MINE__BASE_URL"),
    ],
)
def test_a_variable_that_is_nearly_a_setting_is_refused(slip, meant, load):
    with pytest.raises(BadInput, match=f"RETINUE_{slip} is not a setting.*RETINUE_{meant}"):
        load(**{slip: "1"})


def test_other_variables_get_a_warning_but_for_those_of_kubernetes(load):
    load(TEAM_COLOUR="blue", BRIDGE_PORT="tcp://192.0.2.1:80", BRIDGE_SERVICE_HOST="192.0.2.1")
    with capture_logs() as logs:
        warn_of_unknown_variables()

    assert [entry["variable"] for entry in logs] == ["RETINUE_TEAM_COLOUR"]


def test_variables_complete_the_files_entries_however_those_are_spelled(load):
    found = load(
        '[providers.In-House]\nbaseUrl = "https://example.org/v1"\napiKey = "old"\n'
        'headers = {X-Team = "blue"}\n[secrets]\nGitHub-Token = "old"',
        PROVIDERS__IN_HOUSE__API_KEY="new",
        PROVIDERS__IN_HOUSE__APIS='["chat", "responses"]',
        SECRETS__GITHUB_TOKEN="new",
    )

    (name, endpoint), *others = found.providers.items()
    assert (name, others, endpoint.base_url) == ("In-House", [], "https://example.org/v1")
    assert (endpoint.api_key.get_secret_value(), endpoint.apis) == ("new", ("chat", "responses"))
    assert endpoint.headers == {"X-Team": "blue"}
    assert {k: v.get_secret_value() for k, v in found.secrets.items()} == {"GitHub-Token": "new"}


@pytest.mark.parametrize("value", ["12345", "true", "null", '"quoted"', '{"type": "account"}'])
def test_a_secret_that_looks_like_json_stays_text(value, load):
    found = load(SECRETS__KEY=value, PROVIDERS__A__BASE_URL="x", PROVIDERS__A__API_KEY=value)

    assert found.secrets["key"].get_secret_value() == value
    assert found.providers["a"].api_key.get_secret_value() == value


async def test_a_graph_reaches_a_hyphenated_provider_that_variables_define(home, monkeypatch):
    data = graph()
    for each in data["nodes"]:
        each["profile"]["model"]["provider"] = "in-house"
    async with ScriptedModel(team(ANSWER), api_key=PASTED) as model:
        monkeypatch.setenv("RETINUE_PROVIDERS__IN_HOUSE__BASE_URL", model.url)
        monkeypatch.setenv("RETINUE_PROVIDERS__IN_HOUSE__API_KEY", PASTED)
        assert (await run_graph(data)).result.kind == "winner"


def test_the_page_lists_every_setting_with_its_default():
    page = (ROOT / "docs/reference/settings.md").read_text().partition("## Providers")[0]
    rows = dict(re.findall(r"^\| `([a-z_]+)` \| (.*?) \|", page, re.MULTILINE))

    assert rows.keys() == Settings.model_fields.keys()
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, str | int | float):
            assert rows[name] == f"`{field.default}`"
        else:
            assert not rows[name].startswith("`")


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("home_format_1"), tmp_path / "home")
    monkeypatch.setenv("RETINUE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_a_home_of_format_1_still_opens(format_1):
    home = Home(load_settings())

    assert home.private_queues == "retinue-0123456789-"
    assert (home.settings.max_sandboxes, list(home.settings.providers)) == (4, ["in-house"])
    launch = SavedOptionsStore(home).of("demo")
    assert (launch.app, launch.app_folder, launch.backend) == (
        "team.py",
        Path("/srv/team"),
        "local",
    )
    assert EmbeddedServer(home).state().ui_url == "http://127.0.0.1:8233"
    assert EmbeddedServer(home).running() is None


def test_a_home_of_a_newer_format_is_refused_and_left_as_it_is(format_1):
    (format_1 / "format").write_text("2\n")
    (format_1 / "machine").unlink()
    before = sorted(format_1.rglob("*"))

    with pytest.raises(BadInput, match=r'has format "2".*Upgrade Retinue'):
        Home(load_settings())
    assert sorted(format_1.rglob("*")) == before


def test_a_home_that_is_a_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RETINUE_HOME", str(tmp_path / "file"))
    with pytest.raises(BadInput, match=r"RETINUE_HOME .* cannot be used"):
        Home(load_settings())


async def test_a_host_clears_away_what_killed_processes_left(home):
    (home / "leases").mkdir()
    (half_made := home / "seats" / "rt-half-made").mkdir(parents=True)
    dead, frozen, young = (home / "leases" / name for name in ("dead", "frozen", "young"))
    for lease in (dead, frozen, young):
        lease.touch()
    for path in (dead, frozen, half_made):
        os.utime(path, (0, 0))

    with try_lock(frozen):
        async with Host():
            await until(lambda: not (half_made.exists() or dead.exists()))

    assert sorted((home / "leases").iterdir()) == [frozen, young]


def test_a_seat_is_freed_after_its_sandboxs_lifetime_though_its_run_is_never_resumed(tmp_path):
    slots = SandboxSlots(tmp_path, 3)
    for key in ("ended", "living", "being-made"):
        slots.take(key, {})
    slots.expire_in("ended", -60)
    slots.expire_in("living", 60)

    slots.tidy()

    assert slots.taken().keys() == {"living", "being-made"}


def test_sandboxes_that_wait_for_others_have_a_limit_of_their_own(tmp_path):
    slots = SandboxSlots(tmp_path, 1)

    assert [slots.take(key, {"run": key}, waits=True) for key in "ab"] == [True, False]
    assert [slots.take(key, {"run": key}) for key in "cd"] == [True, False]
    assert [slots.has_waiting({"run": key}) for key in "abc"] == [True, False, False]


def test_seats_run_out_at_the_limit_but_for_their_holders_and_for_leads(tmp_path):
    ours, theirs = SandboxSlots(tmp_path, 1), SandboxSlots(tmp_path, 1)

    assert [ours.take("a", {}), theirs.take("b", {}), theirs.take("a", {})] == [True, False, True]
    assert ours.take("lead", {"of": "run"}, always=True)
    assert ours.taken() == {"a": {}, "lead": {"of": "run"}}

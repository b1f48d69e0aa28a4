"""A repository's web address, and the kind of forge and the token that go with it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from retinue.core.errors import BadInput

TOKEN_VARIABLES = {"github": ("GITHUB_TOKEN", "GH_TOKEN"), "gitea": ("GITEA_TOKEN",)}

_ADDRESS = re.compile(
    r"(https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?(?:/[\w.~-]+)*?)"
    r"/(\w[\w.-]*)/(?!\.\.?/?$)([\w.-]+?)(?:\.git)?/?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class Address:
    """Where a repository is. `site` may end in a path, as for a Gitea behind a proxy."""

    site: str
    owner: str
    name: str

    @classmethod
    def of(cls, url: str) -> Self:
        found = _ADDRESS.fullmatch(url.strip().replace("://www.github.com/", "://github.com/"))
        if not found or re.match(r"https?://github\.com/", found[1].lower()):
            raise BadInput(  # without the address, which may hold a token
                "give the repository's web address, with no password and nothing after its name, "
                "such as https://example.org/owner/name"
            )
        return cls(found[1], found[2], found[3])

    @property
    def url(self) -> str:
        return f"{self.site}/{self.owner}/{self.name}"

    @property
    def clone_url(self) -> str:
        return f"{self.url}.git"

    @property
    def id(self) -> str:
        """The repository in the ids of workflows. Forges ignore case."""
        return self.url.lower().partition("://")[2].removeprefix("github.com/")

    def kind(self, given: str | None, environment: Mapping[str, str]) -> str:
        """A token for GitHub goes to another site only if the user says that it is GitHub."""
        if given is not None:
            if given not in TOKEN_VARIABLES:
                raise BadInput(f"--forge is {given!r}, but must be github or gitea")
            return given
        if re.fullmatch(r"https://(github\.com|[\w-]+\.ghe\.com)", self.site.lower()):
            return "github"
        if environment.get("GITEA_TOKEN"):
            return "gitea"
        raise BadInput(
            f"say what {self.site} is: --forge github with GITHUB_TOKEN set, or --forge gitea "
            "with GITEA_TOKEN set"
        )


def token_in(environment: Mapping[str, str], kind: str) -> str:
    names = TOKEN_VARIABLES[kind]
    if token := next(filter(None, (environment.get(name, "").strip() for name in names)), None):
        return token
    raise BadInput(f"the bot needs a token for the repository; set {' or '.join(names)}")

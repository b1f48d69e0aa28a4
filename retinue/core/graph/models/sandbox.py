"""The graph's keys that describe a sandbox."""

from typing import Literal

from pydantic import Field

from retinue.core.graph.models.part import Part
from retinue.core.graph.values import Address, Amount, Count, EnvName, Seconds, Text

EgressMode = Literal["blocked", "strict", "open"]


class EgressPolicy(Part):
    """What a sandbox may reach: nothing, only allowDomains (strict), or the internet."""

    mode: EgressMode
    allow_domains: tuple[Text, ...] = ()


class Resources(Part):
    """Ceilings for each sandbox."""

    cpu_cores: Amount | None = None
    memory_mb: Count | None = Field(None, alias="memoryMB")
    disk_gb: Count | None = Field(None, alias="diskGB")
    max_processes: Count | None = None


class SandboxOptions(Part):
    """How every sandbox of the run is made."""

    max_lifetime_seconds: Seconds | None = None
    egress_policy: EgressPolicy | None = None
    resources: Resources = Field(default_factory=Resources)
    image: Address | None = Field(None, description="For providers that run images.")
    env: dict[EnvName, Text] = Field(default_factory=dict, description="Recorded in history.")

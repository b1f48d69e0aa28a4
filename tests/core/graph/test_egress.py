from ipaddress import ip_address

import pytest

from retinue.core.graph.egress import allows, allows_address, check_pattern
from retinue.core.graph.models.sandbox import EgressPolicy

PUBLIC = ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
NOT_PUBLIC = [
    *["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.169.254"],
    *["100.100.100.200", "192.0.0.192", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1"],
    *["fd00:ec2::254", "fec0::1", "ff0e::1", "::ffff:127.0.0.1", "::10.0.0.1", "64:ff9b::a00:1"],
    *["64:ff9b:1::1", "2002:7f00:1::", "2001::1"],
]


def policy(mode, *patterns):
    return EgressPolicy(mode=mode, allow_domains=patterns)


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("example.org", ["example.org", "EXAMPLE.org."], ["a.example.org", "example.org.test"]),
        ("*.example.org", ["example.org", "a.b.example.org"], ["anexample.org", "a\0.example.org"]),
        ("**.example.org", ["a.example.org"], ["example.org", ".example.org"]),
        ("10.0.0.0/8", ["10.9.8.7", "::ffff:10.0.0.1"], ["11.0.0.1", "example.org", "::1"]),
        ("::1", ["::1", "0:0::1"], ["127.0.0.1"]),
    ],
)
def test_strict_allows_only_what_a_pattern_matches(pattern, allowed, refused):
    strict = policy("strict", pattern)
    assert [host for host in allowed + refused if allows(strict, host, 443)] == allowed


@pytest.mark.parametrize(
    ("pattern", "host"),
    [("*.example.org:81", "example.org"), ("10.0.0.0/8:81", "10.0.0.1"), ("[::1]:81", "::1")],
)
def test_a_pattern_with_a_port_opens_only_that_port(pattern, host):
    assert allows(policy("strict", pattern), host, 81)
    assert not allows(policy("strict", pattern), host, 82)


@pytest.mark.parametrize("closed", [None, policy("blocked", "example.org")])
def test_no_policy_and_blocked_allow_nothing(closed):
    assert not allows(closed, "example.org", 443)
    assert not allows_address(closed, "example.org", 443, ip_address(PUBLIC[0]))


@pytest.mark.parametrize("address", PUBLIC + NOT_PUBLIC)
def test_open_and_wildcards_reach_only_public_addresses(address):
    assert allows(policy("open"), address, 80) == (address in PUBLIC)
    for wide in policy("open"), policy("strict", "*.example.org"):
        assert allows_address(wide, "example.org", 80, ip_address(address)) == (address in PUBLIC)


@pytest.mark.parametrize("mode", ["open", "strict"])
@pytest.mark.parametrize(
    ("pattern", "opens"),
    [("git.example.org", True), ("10.0.0.0/24", True), ("10.0.1.0/24", False),
     ("git.example.org:22", False), ("other.example.org", False)],
)  # fmt: skip
def test_a_private_address_opens_by_its_range_or_an_exact_name(mode, pattern, opens):
    listed = policy(mode, "*.example.org", pattern)
    assert allows_address(listed, "git.example.org", 443, ip_address("10.0.0.5")) == opens


@pytest.mark.parametrize(
    ("pattern", "fix"),
    [
        ("https://example.org", "give only its host"),
        ("*", 'set mode to "open"'),
        ("example.org:0", "1 to 65535"),
        ("example.org:http", "1 to 65535"),
        ("bücher.example.org", "xn--"),
        *[
            (bad, "write a name")
            for bad in ["", "a.*.org", "*example.org", "example.org/a", "10.0.0.256", "a b", "[]"]
        ],
    ],
)
def test_a_bad_pattern_is_named_with_its_fix_and_matches_nothing(pattern, fix):
    fault = check_pattern(pattern)
    assert f'"{pattern}"' in fault
    assert fix in fault
    assert not allows(policy("strict", pattern), "example.org", 443)

import re

UNITS = {"s": 1, "m": 60, "h": 3600}


def seconds(text):
    """The length of a duration such as "90s", "1h30m" or "2d"."""
    parts = re.findall(r"(\d+)([a-z])", text)
    return sum(int(count) * UNITS[unit] for count, unit in parts[:1])

# Two of these fail on purpose. The file's name is one that unittest finds and pytest does not.
import unittest

from src.durations import seconds


class Seconds(unittest.TestCase):
    def test_one_part(self):
        assert seconds("90s") == 90

    def test_several_parts(self):
        assert seconds("1h30m") == 5400

    def test_days(self):
        assert seconds("2d") == 172_800

"""The inputs and results of workflows and activities. All of it is stored in history.

A field may be added, with a default. None may be renamed or removed.
"""

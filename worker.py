"""A host for the task queue `retinue`. Register your team's tools and checks here."""

from retinue import serve

if __name__ == "__main__":
    serve(tools=[], checks=[])

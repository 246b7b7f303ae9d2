"""The node's table of APIs, for tests that read it: versions, rules and limits."""

from functools import cache
from inspect import signature

from millweir.server.node.apis import api_table


@cache
def listed():
    """The table's endpoints. Their handlers have no owners, so they cannot be called."""
    return api_table(**dict.fromkeys(signature(api_table).parameters))


@cache
def endpoints():
    return dict(sorted((each.request.API_KEY, each) for each in listed()))

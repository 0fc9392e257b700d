"""The truth about blackouts: 80% of a place's nodes that have been Ready, and at least two, have failed.

Whether some servers count cannot be told from outside. So a blackout is `sure` if it is one however they are counted,
and `possible` if it is one by some count.
"""

from collections import Counter, defaultdict

WELL, DARK, UNCLEAR = "well", "dark", "unclear"


def sure_places(standings):
    return {place for place, n in _by_place(standings) if _is_blackout(n[DARK], n.total())}


def possible_places(standings):
    return {place for place, n in _by_place(standings) if _is_blackout(n[DARK] + n[UNCLEAR], n.total())}


def _is_blackout(failed, nodes):
    return failed >= 2 and 5 * failed >= 4 * nodes


def _by_place(standings):
    counts = defaultdict(Counter)
    for server, standing in standings.items():
        for place in server.places if standing else ():
            counts[place][standing] += 1
    return counts.items()

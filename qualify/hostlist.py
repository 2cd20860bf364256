"""Host names as operators write them: `rack01-tray[01-18]`, or several with commas."""

import re

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from qualify.model.errors import InputError

MOST_HOSTS = 1_000_000


def expand_hosts(text: str) -> list[str]:
    """Groups (`@name`) are not resolved, since ClusterShell would run commands to do it."""
    if not text.strip() or not text.isprintable():
        raise InputError(f"{text!r} names no host")
    if not set(text) & set("[],"):
        return [text.strip()]
    if _too_many(text):
        raise InputError(f"{text}: a range may name up to {MOST_HOSTS:,} hosts")
    try:
        return list(NodeSet(text, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError) as error:
        raise InputError(f"{text!r} is not a host range: {error}") from error


def _too_many(text: str) -> bool:
    """Judged from the text, as ClusterShell builds a range in full before it can be counted."""
    for pattern in re.split(r",(?![^\[]*\])", text):
        count = 1
        for ranges in re.findall(r"\[([^\]]*)\]", pattern):
            count *= sum(abs(int(b) - int(a)) + 1 for a, b in re.findall(r"(\d{1,30})-(\d{1,30})", ranges)) or 1
        if count > MOST_HOSTS:
            return True
    return False

"""Where a secret may travel without TLS."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Names are not resolved, since whoever answers for a name could point it anywhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

"""A real sshd."""

import getpass
import os
from pathlib import Path

import pytest

from tests.support.commands import execute
from tests.support.servers import free_ports, running
from tests.support.standin import wait_until


@pytest.fixture(scope="module")
def ssh_options(tmp_path_factory, need):
    """Every host name leads to one sshd, but for `unplugged`, where nothing listens."""
    folder, (port, closed) = tmp_path_factory.mktemp("ssh"), free_ports(2)
    for name in ("host", "user"):
        execute(need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
    (folder / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "StrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n"
    )
    (folder / "ssh").write_text(
        f"Host unplugged\nPort {closed}\nHost *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nStrictHostKeyChecking no\nUserKnownHostsFile {folder}/known\n"
        "LogLevel ERROR\n"
    )
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with running(need("sshd"), "-D", "-f", folder / "sshd"):
        wait_until(lambda: execute(need("ssh"), "-F", folder / "ssh", "tray01", "true").status == 0, 30)
        yield f"-F {folder}/ssh"

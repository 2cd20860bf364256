"""A real Slurm cluster."""

import os
import shutil
import socket
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.commands import execute
from tests.support.servers import free_ports, running
from tests.support.standin import wait_until


@pytest.fixture(scope="module")
def slurm(need):
    """The nodes tray01 and tray02. Gives the path of slurm.conf."""
    with cluster(need) as conf:
        yield conf


@contextmanager
def cluster(need, gpus=0, **more):
    """With `gpus`, each node has so many, which are only names for /dev/null. `more` goes into slurm.conf."""
    munged, slurmctld, slurmd, sinfo = map(need, ("munged", "slurmctld", "slurmd", "sinfo"))
    if os.getuid() != 0:
        pytest.skip("slurmd needs root")
    folder, (control, *ports), name = Path(tempfile.mkdtemp()), free_ports(3), socket.gethostname().partition(".")[0]
    folder.chmod(0o755)
    for each in ("state", "tray01", "tray02"):
        (folder / each).mkdir()
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    settings = {
        "ClusterName": "qualify",
        "SlurmctldHost": f"{name}(127.0.0.1)",
        "SlurmctldPort": control,
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "%n",
        "SlurmctldPidFile": folder / "control.pid",
        "SlurmdPidFile": folder / "%n.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SchedulerParameters": "sched_interval=1,sched_min_interval=0",
    }
    lines = [f"{key}={value}" for key, value in (settings | more).items()]
    node = f"NodeHostname={name} NodeAddr=127.0.0.1" + f" Gres=gpu:{gpus}" * bool(gpus)
    lines += [f"NodeName=tray0{n} {node} Port={port}" for n, port in enumerate(ports, 1)]
    if gpus:
        lines += ["GresTypes=gpu", "SelectType=select/cons_tres"]
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/nvidia[0-{gpus - 1}]\n")
        for number in range(gpus):
            (folder / f"nvidia{number}").symlink_to(os.devnull)
    (conf := folder / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES\n"]))
    environment = {**os.environ, "SLURM_CONF": str(conf)}
    files = [f"--{option}-file={folder}/{file}" for option, file in (("key", "key"), ("pid", "pid"), ("seed", "seed"))]
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(running(munged, "-F", "-f", f"--socket={folder}/munge", *files))
        wait_until((folder / "munge").exists)
        for command in ((slurmctld, "-D"), (slurmd, "-D", "-N", "tray01"), (slurmd, "-D", "-N", "tray02")):
            stack.enter_context(running(*command, env=environment))
        wait_until(lambda: execute(sinfo, "-h", "-o", "%D %t", env=environment).stdout.strip() == "2 idle")
        yield conf

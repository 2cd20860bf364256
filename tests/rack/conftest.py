from tests.support.slurm import slurm
from tests.support.sshd import ssh_options

__all__ = ["slurm", "ssh_options"]

"""Slurm, through sinfo and scontrol."""

import subprocess
from collections.abc import Mapping, Sequence

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from qualify.gate.reasons import mark
from qualify.gate.schedulers import Node
from qualify.model.errors import InputError, UnreachableError

_WAIT_S = 30
_MOST_IN_A_CALL = 1000  # an argument may have 128 KiB
_SLURMS_OWN = ("none", "Not responding")


class Slurm:
    def __init__(self, settings: Mapping[str, str], partition: str | None = None) -> None:
        # These would narrow what sinfo lists, or aim it at another cluster.
        self._environment = {name: value for name, value in settings.items() if not name.startswith("SINFO_")}
        self._scope = f"--partition={partition}" if partition else "--all"

    def nodes(self, name: str | None = None) -> list[Node]:
        return list(self._list(name).values())

    def drain(self, nodes: Sequence[Node], reason: str) -> dict[str, str]:
        return self._update(nodes, "State=DRAIN", "Reason=" + reason.replace('"', "'"))

    def resume(self, nodes: Sequence[Node]) -> dict[str, str]:
        return self._update(nodes, "State=RESUME")

    def close(self) -> None:
        """It keeps nothing open."""

    def _list(self, names: str | None) -> dict[str, Node]:
        """A node has a line for each of its partitions."""
        columns = "--Format=NodeList:0|,StateComplete:0|,Reason:0"
        lines = self._run("sinfo", self._scope, "--Node", "--noheader", columns, *[f"--nodes={names}"] * bool(names))
        rows = (line.split("|", 2) for line in lines.split("\n") if line.count("|") > 1)
        return {name: _node(name, set(state.lower().split("+")), reason.strip()) for name, state, reason in rows}

    def _update(self, nodes: Sequence[Node], *changes: str) -> dict[str, str]:
        """Slurm has one reason for a node and no compare-and-set, so the nodes are read again at the last moment."""
        problems: dict[str, str] = {}
        for start in range(0, len(nodes), _MOST_IN_A_CALL):
            batch = nodes[start : start + _MOST_IN_A_CALL]
            try:
                now = self._list(_fold(batch))
                moved = {node.name: "it has changed meanwhile" for node in batch if now.get(node.name) != node}
                if still := [node for node in batch if node.name not in moved]:
                    self._run("scontrol", "update", f"NodeName={_fold(still)}", *changes)
                problems |= moved
            except UnreachableError as error:
                problems |= {node.name: str(error) for node in batch}
        return problems

    def _run(self, *command: str) -> str:
        try:
            done = subprocess.run(
                command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_WAIT_S,
                check=False,
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}; is Slurm on the PATH?") from error
        except subprocess.TimeoutExpired:
            raise UnreachableError(f"{command[0]} gave no answer within {_WAIT_S} s") from None
        if done.returncode:
            words = (done.stderr or done.stdout).decode(errors="replace").strip().rpartition("\n")[2]
            raise UnreachableError(f"{command[0]} failed: {words}")
        return done.stdout.decode(errors="replace")


def _node(name: str, state: set[str], reason: str) -> Node:
    """A node that is down only for its silence may come back by itself, so it still needs our drain."""
    drained = "drain" in state
    if reason.startswith((mark(drill=False), mark(drill=True))) and state & {"drain", "down"}:
        return Node(name, ours=reason, secure=drained)
    if drained or "fail" in state or ("down" in state and reason not in _SLURMS_OWN):
        return Node(name, theirs=reason, secure=True)
    return Node(name, theirs=reason if "down" in state else None)


def _fold(nodes: Sequence[Node]) -> str:
    """Along one axis only, which is what every version of Slurm can read."""
    return str(NodeSet(",".join(node.name for node in nodes), resolver=RESOLVER_NOGROUP, fold_axis=[-1]))

import yaml

from tests.support.commands import ROOT

_DEFAULTS = yaml.safe_load((ROOT / "ansible/roles/qualify/defaults/main.yml").read_text())


def plain_defaults():
    """The role's, with those that are templates left empty."""
    return {name: "" if value and "{" in str(value) else value for name, value in _DEFAULTS.items()} | {"ssh": {}}

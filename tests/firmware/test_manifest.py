"""Manifests as people write and save them, and the order of versions."""

import pytest

from qualify.firmware.manifest import load_manifest
from qualify.firmware.versions import satisfies
from qualify.model.errors import InputError
from tests.support.commands import simulate

CLEAN = """\
bundles:
  - name: 2026.10
    status: approved
    components:
      driver: 580.10
      gpu.vbios: [97.10.4A.00.1A, ">=97.10.50"]
"""


@pytest.mark.parametrize(
    ("component", "version", "rule", "holds"),
    [
        ("driver", "580.173.02", ">=580.105.08,<581", True),
        ("driver", "580.95.05", ">=580.105.08, <581", False),
        ("driver", "581.0", "<581", False),
        ("driver", "580.1", "580.10", False),
        ("driver", "580.10.1", "580.*", True),
        ("driver", "5801.1", "580.*", False),
        ("driver", "580.65.06", ">=580,!=580.65.06", False),
        ("gpu.vbios", "97.10.4A.00.1A", ">97.10.49,<97.10.50", True),
        ("gpu.vbios", "97.10.A0.00.01", ">=97.10.9F", True),
        ("gpu.vbios", "97.10.1E.00.00", "<97.10.10", False),
        ("gpu.vbios", "97.10.4A.00.1A", "97.10.4a.00.1a", True),
        ("gpu.vbios", "Unknown", "<97", False),
        ("kernel", "6.11.0-1016-nvidia-64k", ">=6.8,<7", True),
        ("bios", "P79 v1.45 (12/06/2017)", "P79 v1.45 (12/06/2017)", True),
        ("bmc", "n/a", "<25", False),
    ],
)
def test_a_version_against_a_rule(component, version, rule, holds):
    assert satisfies(component, version, rule) is holds


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# Gepr\u00fcft\n---\n{CLEAN}...\n".encode("cp1252"),
        CLEAN.replace("\n", "  \n\n").replace("approved", "Approved").encode(),
        CLEAN.replace("      driver: 580.10\n", "      <<: {driver: '580.10', gpu.vbios: 1}\n").encode(),
    ],
    ids=["windows", "utf-16", "ansi", "typed", "merged"],
)
def test_however_it_was_saved_it_means_the_same_and_numbers_stay_text(write, saved):
    manifest = load_manifest(write("saved.yaml", saved))
    assert manifest.sha256 == load_manifest(write("clean.yaml", CLEAN)).sha256
    assert (manifest.bundles[0].name, manifest.bundles[0].components["driver"]) == ("2026.10", ("580.10",))


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("status: approved", "status: aproved", 3, "'approved', 'deprecated' or 'blocked'"),
        ("status:", "state:", 3, "unknown key"),
        ("driver:", "drivr:", 5, "no component 'drivr'"),
        ("580.10", ">=580.10", 5, "needs quotes"),
        ("580.10", "!=580.10", 5, "needs quotes"),
        ("580.10", "", 5, "no version"),
        ("580.10", "580.10, 580.11", 5, "write a list"),
        ("580.10", "'>=580 <581'", 5, "not a range"),
        ("580.10", "'~580'", 5, "not a range"),
        ("580.10", "'>=581,<580'", 5, "no version is in the range"),
        ("580.10", "\u201c580.10\u201d", 5, "curly quotes"),
        ("4A", "4G", 6, "not a VBIOS version"),
        ("gpu.vbios", "driver", 6, "given twice"),
        ("      driver", "\tdriver", 5, "indent with spaces"),
        ("    components", "    platforms: [gb300]\n    components", 4, "no platform 'gb300'"),
        ("    components", "    images: [{component: bmc, file: a, sha256: b}]\n    components", 4, "sha256"),
        ("bundles:\n", "bundles:\n  - {name: 2026.10, status: blocked, components: {bmc: 1}}\n", 3, "already"),
        (CLEAN, "", 1, "not a manifest"),
        (CLEAN, "bundles: []", 1, "at least 1"),
        (CLEAN, "a: &a [*a]", 1, "over the limit"),
    ],
)
def test_a_mistake_is_named_with_its_line(write, old, new, line, cause):
    with pytest.raises(InputError) as refusal:
        load_manifest(write("manifest.yaml", CLEAN.replace(old, new)))
    assert f"line {line}: " in str(refusal.value) and cause in str(refusal.value)


def test_a_bad_manifest_is_exit_2_and_aliases_cannot_blow_it_up(write):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(12))
    assert simulate("--manifest", write("m.yaml", f"l0: &l0 x\n{levels}")).is_refusal("m.yaml: line", "100,000 values")

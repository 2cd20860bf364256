---
# The versions and checksums are placeholders. `qualify firmware snapshot` writes the components of a good host.
bundles:
  - name: "2026.08"
    status: approved
    components:
      driver: ">=580.105.08,<581"
      nvswitch: "35_2018_1516"
      bmc: "25.10.1"
      bios: "02.05.03"
    images:
      - component: nvswitch
        file: images/switch.fwpkg
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
        activation: power-cycle
      - component: bmc
        file: images/bmc.fwpkg
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
        activation: bmc-reset
      - component: bios
        file: images/tray.fwpkg
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
        activation: reboot

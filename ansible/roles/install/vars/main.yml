---
# A unit that is put anywhere else, as into an image, is not this host's to start.
_install_runs_the_watch: >-
  {{ install_watch | bool and _install_host.stdout_lines[1] == 'systemd' and install_units == '/etc/systemd/system' }}

---
remediate_enabled: false
# It writes nvidia-bug-report.log.gz into the folder that it runs in. Some of its queries hang on a sick GPU.
remediate_bug_report_command: timeout 900 nvidia-bug-report.sh --safe-mode
# A reset needs the GPUs free of all that holds them open, so those of these services that run are stopped for it.
remediate_services: [gpu-qualify-watch, nvidia-dcgm, nvidia-imex, nvidia-fabricmanager, nvidia-persistenced]
remediate_reset_command: >-
  running=$(for unit in {{ remediate_services | map('quote') | join(' ') }}; do systemctl -q is-active "$unit" && echo "$unit"; done);
  [ -z "$running" ] || systemctl stop $running;
  timeout 600 nvidia-smi --gpu-reset; status=$?;
  [ -z "$running" ] || systemctl start $running; exit $status
# In place of Ansible's own reboot. It returns when the host has restarted.
remediate_reboot_command: ""

---
# As NVML will show it, in quotes.
driver_version: ""
# The driver, the fabric manager and IMEX, each pinned as apt or dnf takes it. They are installed in one transaction.
driver_packages: []
# The installed packages that a roll-back puts back.
driver_package_pattern: ^(lib)?nvidia-(?!container|docker)|^kmod-nvidia|^cuda-drivers|^libnvsdm|^nvlsm
# A site's own commands in place of packages, on the host.
driver_install_command: ""
driver_rollback_command: ""
driver_reboot: true
# Stopped for the installation, where they run.
driver_services: [gpu-qualify-watch]
# A canary that is this much slower than it was, by this plan, is rolled back and stops the rollout.
driver_slower: 0.03
driver_speed_plan: health

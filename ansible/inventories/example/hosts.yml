---
# Two GB300 NVL72 racks on two power feeds. roles/qualify/defaults/main.yml explains every variable.
gpu_hosts:
  vars:
    ansible_user: operator
    qualify_gate: https://gate.example:8443
    qualify_gate_token_file: ~/.config/gpu-qualify/operator.token
    qualify_scheduler: slurm
    qualify_profile: gb300-nvl72
    qualify_manifest: "{{ inventory_dir }}/manifest.yaml"
    qualify_power_groups: {feed-a: 600, feed-b: 600}
    qualify_rack_options: [--rack-budget, 140kW]

    qualify_tray: "{{ inventory_hostname[-2:] | int }}"
    qualify_bmc: https://{{ inventory_hostname }}-bmc.example
    qualify_bmc_credentials: ~/.config/gpu-qualify/bmc.netrc
    qualify_rack_bmcs:
      shelf[1-8]: https://{{ qualify_rack }}-shelf{n}.example
      switch[1-9]: https://{{ qualify_rack }}-switch{n}.example
      cdu: https://{{ qualify_rack }}-cdu.example

    install_wheelhouse: ~/wheelhouse
    install_gate_token: "{{ lookup('ansible.builtin.file', '~/.config/gpu-qualify/hosts/' ~ inventory_hostname) }}"
  children:
    rack01:
      vars: {qualify_rack: rack01, qualify_power_group: feed-a}
      hosts:
        rack01-tray[01:18]:
    rack02:
      vars: {qualify_rack: rack02, qualify_power_group: feed-b}
      hosts:
        rack02-tray[01:18]:

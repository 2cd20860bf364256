---
# Two simulated racks of three trays on this machine, one tray with a bad GPU. Needs a gate from `init --drill`.
gpu_hosts:
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    qualify_simulate: gb300-nvl72
    qualify_profile: "{{ inventory_dir }}/three-trays.yaml"
    qualify_program: qualify
    qualify_become: false
    qualify_state: "{{ qualify_results | expanduser }}/simulated-hosts"
    qualify_stagger_s: 0
  children:
    sim01:
      vars: {qualify_rack: sim01}
      hosts:
        sim01-tray[01:03]:
    sim02:
      vars: {qualify_rack: sim02}
      hosts:
        sim02-tray01:
        sim02-tray02: {qualify_options: [--inject, hbm-stuck-bit@gpu2]}
        sim02-tray03:

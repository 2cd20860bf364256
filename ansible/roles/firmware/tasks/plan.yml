---
- name: Plan the waves
  ansible.builtin.import_role:
    name: qualify
    tasks_from: plan
  vars:
    _qualify_playbook: firmware
    _qualify_looks_first: true
    _qualify_change:
      bundle: "{{ firmware_bundle }}"
      task_s: "{{ firmware_task_s }}"
      restart_s: "{{ firmware_restart_s }}"

---
- name: Plan the waves
  ansible.builtin.import_role:
    name: qualify
    tasks_from: plan
  vars:
    _qualify_playbook: remediate
    _qualify_looks_first: false
    _qualify_change:
      enabled: "{{ remediate_enabled | bool }}"

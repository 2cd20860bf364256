---
- name: Plan the waves
  ansible.builtin.import_role:
    name: qualify
    tasks_from: plan
  vars:
    _qualify_playbook: requalify
    _qualify_looks_first: false
    _qualify_change:
      action: "{{ requalify_action }}"
      part: "{{ requalify_part }}"
      note: "{{ requalify_note }}"
      ticket: "{{ requalify_ticket }}"
      limited: "{{ ansible_limit is defined }}"

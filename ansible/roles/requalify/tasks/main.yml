---
- name: File the repair, qualify and release
  ansible.builtin.import_role:
    name: qualify
    tasks_from: main

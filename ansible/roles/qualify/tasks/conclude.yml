---
- name: Submit the records, run the racks' checks, and release what passed
  ansible.builtin.import_tasks: step.yml
  vars:
    _qualify_step: conclude

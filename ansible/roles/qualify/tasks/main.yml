---
- name: Hold the wave, and run each host's checks
  ansible.builtin.import_tasks: begin.yml

- name: Conclude the wave
  ansible.builtin.import_tasks: conclude.yml

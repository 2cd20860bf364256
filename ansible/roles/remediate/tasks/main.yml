---
- name: Hold and drain the wave
  ansible.builtin.import_role:
    name: qualify
    tasks_from: begin

- name: See what each host needs
  ansible.builtin.import_role:
    name: qualify
    tasks_from: step
  vars:
    _qualify_step: drained

- name: Take this host's remedy
  ansible.builtin.set_fact:
    _remediate_action: "{{ (_qualify_said.stdout | from_json).actions[inventory_hostname] | default('') }}"

- name: Save the evidence, and apply the remedy
  ansible.builtin.include_tasks: remedy.yml
  when: _remediate_action | length > 0

- name: Record the repairs
  ansible.builtin.import_role:
    name: qualify
    tasks_from: step
  vars:
    _qualify_step: remedied
    _qualify_tried: "{{ (_qualify_said.stdout | from_json).actions | list }}"
    _qualify_given:
      answers: "{{ dict(_qualify_tried | zip(_qualify_tried | map('extract', hostvars, '_remediate_problem'))) }}"

- name: Run each host's checks
  ansible.builtin.import_role:
    name: qualify
    tasks_from: job

- name: Conclude the wave
  ansible.builtin.import_role:
    name: qualify
    tasks_from: conclude

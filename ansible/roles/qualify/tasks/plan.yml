---
# Takes _qualify_playbook and _qualify_change; and _qualify_looks_first, if the plan needs the hosts' versions.
- name: Gather the variables
  ansible.builtin.import_tasks: variables.yml

- name: Check the inventory
  ansible.builtin.import_tasks: step.yml
  vars:
    _qualify_step: vouch
    _qualify_given: "{{ _qualify_inventory }}"
  when: _qualify_looks_first | default(false)

- name: Read each host's versions
  ansible.builtin.command:
    argv: "{{ qualify_program.split() + ['rollout', 'look'] + (_qualify_said.stdout | from_json).looks[inventory_hostname] }}"
  become: "{{ qualify_become }}"
  register: _qualify_answer
  check_mode: false
  changed_when: false
  failed_when: false
  ignore_unreachable: true
  when: _qualify_looks_first | default(false)

- name: Check the inventory, and divide the hosts that are due into waves
  ansible.builtin.import_tasks: step.yml
  vars:
    _qualify_step: plan
    _qualify_given: "{{ _qualify_inventory }}"

- name: Show the plan  # noqa: run-once[task]
  ansible.builtin.debug:
    msg: "{{ (_qualify_said.stdout | from_json).lines }}"
  run_once: true

- name: Keep the plan for the next plays
  ansible.builtin.add_host:
    name: qualify-rollout
    plan: "{{ _qualify_said.stdout | from_json }}"
  changed_when: false
  when: not ansible_check_mode

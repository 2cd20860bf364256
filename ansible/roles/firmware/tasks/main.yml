---
- name: Hold and drain the wave
  ansible.builtin.import_role:
    name: qualify
    tasks_from: begin

- name: Send the images and start them, switch trays first
  ansible.builtin.import_role:
    name: qualify
    tasks_from: step
  vars:
    _qualify_step: drained

- name: Wait for the hosts that were restarted
  ansible.builtin.import_role:
    name: qualify
    tasks_from: reconnect
  when: inventory_hostname in (_qualify_said.stdout | from_json).jobs

- name: Read their versions again
  ansible.builtin.import_role:
    name: qualify
    tasks_from: job

- name: Confirm the versions, and record the repairs
  ansible.builtin.import_role:
    name: qualify
    tasks_from: step
  vars:
    _qualify_step: confirmed

- name: Give the updated hosts the manifest, for their hooks and their watch
  ansible.builtin.copy:
    content: "{{ (_qualify_said.stdout | from_json).manifest }}"
    dest: "{{ qualify_config }}/manifest.yaml"
    mode: "0644"
  become: "{{ qualify_become }}"
  ignore_unreachable: true
  failed_when: false
  when: inventory_hostname in (_qualify_said.stdout | from_json).jobs

- name: Run each host's checks
  ansible.builtin.import_role:
    name: qualify
    tasks_from: job

- name: Conclude the wave
  ansible.builtin.import_role:
    name: qualify
    tasks_from: conclude

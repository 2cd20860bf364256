---
- name: Gather each host's variables
  ansible.builtin.set_fact:
    _qualify_variables: "{{ dict(_qualify_names | zip(query('ansible.builtin.vars', *_qualify_names)), ssh=_qualify_ssh) }}"
  vars:
    _qualify_names: "{{ query('ansible.builtin.varnames', '^qualify_') }}"
    _qualify_ssh:
      connection: "{{ ansible_connection | default('ssh') }}"
      host: "{{ ansible_host if ansible_host != inventory_hostname else '' }}"
      port: "{{ ansible_port | default('') }}"
      user: "{{ ansible_user | default('') }}"
      key: "{{ ansible_ssh_private_key_file | default(ansible_private_key_file | default('')) }}"
      options: "{{ ansible_ssh_common_args | default('') }}"

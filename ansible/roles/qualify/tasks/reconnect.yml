---
- name: Wait for the host to answer
  ansible.builtin.wait_for_connection:
    timeout: "{{ qualify_reconnect_s }}"
  register: _qualify_reconnected
  failed_when: false
  ignore_unreachable: true

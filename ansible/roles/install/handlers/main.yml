---
- name: Restart the watch
  ansible.builtin.systemd_service:
    name: gpu-qualify-watch
    state: restarted
    daemon_reload: true
  become: "{{ qualify_become }}"
  when: _install_runs_the_watch | bool and not ansible_check_mode

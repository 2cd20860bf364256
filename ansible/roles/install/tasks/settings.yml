---
- name: Make the folder for the settings
  ansible.builtin.file:
    path: "{{ qualify_config }}"
    state: directory
    mode: "0755"

- name: Write the profile and the manifest
  ansible.builtin.copy:
    content: "{{ item.value }}"
    dest: "{{ qualify_config }}/{{ item.key }}"
    mode: "0644"
  loop: "{{ _install_files | dict2items }}"
  loop_control:
    label: "{{ item.key }}"
  notify: Restart the watch

- name: Write the token, the BMCs' credentials and the certificates
  ansible.builtin.copy:
    content: "{{ item.value if item.key == 'token' else lookup('ansible.builtin.file', item.value | expanduser) }}\n"
    dest: "{{ qualify_config }}/{{ item.key }}"
    mode: "0600"
  loop: "{{ _install_secrets | dict2items | selectattr('value') }}"
  vars:
    _install_secrets:
      token: "{{ install_gate_token }}"
      ca.pem: "{{ qualify_gate_ca }}"
      bmc.netrc: "{{ qualify_bmc_credentials }}"
      bmc-ca.pem: "{{ qualify_bmc_ca }}"
  no_log: true
  diff: false
  notify: Restart the watch

- name: Write the settings of the hooks and the watch
  ansible.builtin.template:
    src: environment.j2
    dest: "{{ qualify_config }}/environment"
    mode: "0600"
  diff: false
  notify: Restart the watch

- name: Make the folder for Slurm's hooks
  ansible.builtin.file:
    path: "{{ qualify_config }}/slurm"
    state: directory
    mode: "0755"
  when: install_slurm_hooks | bool

- name: Install Slurm's hooks and the watch's unit
  ansible.builtin.copy:
    content: "{{ lookup('ansible.builtin.file', _install_deploy ~ '/' ~ item.src, rstrip=false) | replace('/etc/gpu-qualify', qualify_config) }}"
    dest: "{{ item.dest }}/{{ item.src | basename }}"
    mode: "{{ item.mode }}"
  loop:
    - {src: slurm/hook, dest: "{{ qualify_config }}/slurm", mode: "0755", wanted: "{{ install_slurm_hooks }}"}
    - {src: slurm/prolog, dest: "{{ qualify_config }}/slurm", mode: "0755", wanted: "{{ install_slurm_hooks }}"}
    - {src: slurm/epilog, dest: "{{ qualify_config }}/slurm", mode: "0755", wanted: "{{ install_slurm_hooks }}"}
    - {src: slurm/health, dest: "{{ qualify_config }}/slurm", mode: "0755", wanted: "{{ install_slurm_hooks }}"}
    - {src: systemd/gpu-qualify-watch.service, dest: "{{ install_units }}", mode: "0644", wanted: "{{ install_watch }}"}
  loop_control:
    label: "{{ item.src }}"
  when: item.wanted | bool
  notify: Restart the watch

- name: Start the watch
  ansible.builtin.systemd_service:
    name: gpu-qualify-watch
    enabled: true
    state: started
  when: _install_runs_the_watch | bool and not ansible_check_mode

---
# Installs gpu-qualify on every host of gpu_hosts, with its settings, the watch and Slurm's hooks.
- name: Install
  hosts: gpu_hosts
  gather_facts: false
  vars:
    ansible_pipelining: true
  roles:
    - install

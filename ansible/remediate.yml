---
# Resets or reboots the hosts whose findings ask for that, and qualifies them again.
- name: Plan
  hosts: gpu_hosts
  gather_facts: false
  any_errors_fatal: true
  vars:
    ansible_pipelining: true
  tasks:
    - name: Plan the waves
      ansible.builtin.import_role:
        name: remediate
        tasks_from: plan

- name: Remediate a wave
  hosts: "{{ hostvars['qualify-rollout'].plan.hosts | default([]) or '!all' }}"
  serial: "{{ hostvars['qualify-rollout'].plan.sizes | default([]) or 1 }}"
  gather_facts: false
  vars:
    ansible_pipelining: true
  roles:
    - remediate

- name: Report
  hosts: gpu_hosts
  gather_facts: false
  tasks:
    - name: Report, and fail unless all went well
      ansible.builtin.import_role:
        name: qualify
        tasks_from: finish

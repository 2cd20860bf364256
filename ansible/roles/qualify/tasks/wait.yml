---
- name: Wait for the job to end
  ansible.builtin.command:
    argv: "{{ qualify_program.split() + ['rollout', 'wait', _qualify_job.folder] }}"
  become: "{{ qualify_become }}"
  register: _qualify_answer
  until: _qualify_answer.rc | default(0) != 75
  retries: 100000
  delay: 0
  changed_when: false
  failed_when: false
  ignore_unreachable: true

- name: After a lost connection
  when: _qualify_answer.rc | default(255) not in [0, 2, 3] and _qualify_losses | default(0) | int < 20
  block:
    - name: Wait for the host to come back
      ansible.builtin.import_tasks: reconnect.yml

    - name: Count the loss
      ansible.builtin.set_fact:
        _qualify_losses: "{{ _qualify_losses | default(0) | int + 1 }}"

    - name: Wait again
      ansible.builtin.include_tasks: wait.yml
      when: _qualify_reconnected.msg is not defined

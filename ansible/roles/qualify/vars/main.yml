---
# The hosts that a limit leaves out are absent from their racks.
_qualify_others: "{{ groups['gpu_hosts'] | difference(ansible_play_hosts_all) }}"
_qualify_inventory:
  playbook: "{{ _qualify_playbook }}"
  change: "{{ _qualify_change | default({}) }}"
  check: "{{ ansible_check_mode }}"
  variables: "{{ dict(ansible_play_hosts_all | zip(ansible_play_hosts_all | map('extract', hostvars, '_qualify_variables'))) }}"
  others: "{{ _qualify_others }}"
  their_domains: "{{ _qualify_others | map('extract', hostvars, 'qualify_domain') | map('default', '') | list }}"
  their_racks: "{{ _qualify_others | map('extract', hostvars, 'qualify_rack') | map('default', '') | list }}"

"""What the playbooks in ansible/ decide and remember. Ansible carries each step to the hosts and back."""

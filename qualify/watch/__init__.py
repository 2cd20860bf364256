"""What runs on a host in service: the scheduler's hooks, the watch and its patrol."""

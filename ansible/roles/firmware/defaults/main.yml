---
# The approved bundle to install; by default, each host's nearest.
firmware_bundle: ""
# How long one image may take, and a BMC or a tray to come back from its reset.
firmware_task_s: 3600
firmware_restart_s: 1200

---
extends: gb300-nvl72
domain: {trays: 3, asic_ports: 72}

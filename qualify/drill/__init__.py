"""How often the checks are right, on seeded simulated hosts and racks."""

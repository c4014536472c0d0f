"""How a unit's columns arise from its true effect θ."""

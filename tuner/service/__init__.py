"""The night's work, shared out across machines."""

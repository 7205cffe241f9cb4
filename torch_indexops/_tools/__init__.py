"""Tools that look at what the ops do."""

"""Records, trees of records and run-time shape checks."""

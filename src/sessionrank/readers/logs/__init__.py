"""Reading an event log: its columns, times, events and item attributes."""

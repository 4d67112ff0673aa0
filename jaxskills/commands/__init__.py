"""The commands. Each module's `prepare` checks all its input, and returns the work to do."""

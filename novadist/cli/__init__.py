"""The commands. Heavy libraries are imported only once a command runs."""

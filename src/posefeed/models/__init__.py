"""Networks and their losses. docs/extending.md says how to add one."""

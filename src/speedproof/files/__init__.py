"""Writing files whole or not at all, and reading text as people save it."""

"""From one file's bytes to pixels."""

"""The run folder: its lock, the parts of an unfinished run, and the files of a finished one."""

"""Result, the run folder and the report."""

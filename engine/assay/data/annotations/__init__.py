"""Box annotations in the formats that people keep them in. Nothing here loads torch."""

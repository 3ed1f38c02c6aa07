"""Face networks, and the measurements and scores of face swapping."""

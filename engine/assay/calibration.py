"""What pixel values and distances stand for."""

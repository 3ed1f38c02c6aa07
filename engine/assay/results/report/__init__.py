"""A result as text, as HTML and as pictures."""

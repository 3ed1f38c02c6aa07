"""Adversarial attacks. A threat says what is allowed, a search proposes inputs, and the arena judges them."""

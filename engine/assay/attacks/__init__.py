"""Adversarial attacks within an L-infinity budget. An attack proposes inputs; the arena projects and judges them."""

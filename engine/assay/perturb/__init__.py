"""The catalogue of perturbations."""

"""Features of images and their statistics, for FID and KID."""

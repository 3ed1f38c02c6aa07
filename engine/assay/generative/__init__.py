"""Features of images and their statistics, for FID, KID and the metrics of nearest neighbours."""

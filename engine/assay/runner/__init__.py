"""The one loop over samples."""

"""Pure functions on arrays: no files, no models. An undefined value is NaN."""

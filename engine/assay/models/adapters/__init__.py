"""Models from each library and file format, with the preprocessing that they come with."""

"""What every other package builds on: pixels, preprocessing, boxes, hashing, errors and users' scripts."""

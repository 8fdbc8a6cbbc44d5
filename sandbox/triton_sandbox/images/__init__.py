"""The sandbox's container images, written as tar files with no image builder."""

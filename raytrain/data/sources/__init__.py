"""Listing the images and labels of a folder, a manifest or an array file."""

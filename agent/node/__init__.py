"""Readers of the node itself: its files, through a `Root`, and its programs and directory."""

"""Readers of the node itself: its files, through a `Root`, inotify, and its users' names."""

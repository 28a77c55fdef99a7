"""Drives the daemon and reads the lab, for the end-to-end tests and the benchmark."""

"""Readers and writers between users' files and models."""

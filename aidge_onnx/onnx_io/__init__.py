"""Whole models and their files."""

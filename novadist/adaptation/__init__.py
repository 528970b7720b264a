"""Objectives that learn from unlabelled target clips."""

"""Scoring a model, with labels and without. Nothing here knows how it was trained."""

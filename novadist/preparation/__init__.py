"""From a user's audio and labels to a dataset."""

"""Speech emotion recognition for languages with no emotion labels."""

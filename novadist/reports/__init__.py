"""Self-contained HTML pages about finished runs, and the statistics in them."""

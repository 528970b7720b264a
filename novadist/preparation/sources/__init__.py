"""A folder or manifest to records."""

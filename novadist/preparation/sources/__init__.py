"""List the recordings in a folder, a manifest or an archive. Start with `source.list_source`."""

"""Where files are kept: on a disk, or under `s3://`."""

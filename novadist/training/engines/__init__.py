"""What turns losses into new weights."""

"""Files and arrays to mono samples at 16 kHz."""

"""`counting.py WORDS...` runs `novadist WORDS...`, then prints as JSON how many clips went into an encoder."""

import json
import sys

from novadist.cli.main import main
from novadist.encoders.encoder import Encoder

counts, front = [], Encoder.front
Encoder.front = lambda self, waveforms: counts.append(len(waveforms)) or front(self, waveforms)
status = main()
print(json.dumps({"encoded": sum(counts)}))
sys.exit(status)

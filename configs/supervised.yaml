# A ceiling: the paper's model trained on the target's own labels, and scored on its held-out speakers.
extends: paper
data.supervised: true

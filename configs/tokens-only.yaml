# The paper's model on prosody tokens alone.
extends: paper
model.fusion: tokens

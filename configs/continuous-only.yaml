# The paper's model without prosody tokens.
extends: paper
model.fusion: continuous

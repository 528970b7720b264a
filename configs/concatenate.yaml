# The paper's model with an MLP on joined tangent vectors in place of Möbius fusion.
extends: paper
model.fusion: concatenate

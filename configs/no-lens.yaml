# The paper's model without the emotion lens.
extends: paper
model.lens: false

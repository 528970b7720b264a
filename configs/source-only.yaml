# The paper's model with no adaptation. For the default recipe, pass adapt.method=none.
extends: paper
adapt.method: none

# The paper's model, with prototypes and costs taken as if the space were flat.
extends: paper
adapt.flat_costs: true

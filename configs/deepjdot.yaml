# The paper's model, adapted by transport between source and target clips.
extends: paper
adapt.method: jdot
adapt.transport_weight: 0.01
adapt.label_weight: 1.0

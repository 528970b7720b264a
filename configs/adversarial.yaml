# The paper's model, adapted by a domain critic.
extends: paper
adapt.method: adversarial
adapt.domain_weight: 0.1

# The paper's model, adapted by a domain discriminator.
extends: paper
adapt.method: adversarial
adapt.domain_weight: 0.1

# The paper's Euclidean twin.
extends: paper
model.geometry: euclidean

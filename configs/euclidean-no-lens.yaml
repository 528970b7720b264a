# The Euclidean twin without intensity calibration.
extends: euclidean
model.lens: false

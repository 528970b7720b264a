"""The Poincaré ball, its Euclidean twin, and the Fréchet mean in either."""

"""The Poincaré ball, Euclidean space, and the Fréchet mean in either."""

# The default recipe, with the encoder's transformer trained too.
encoder.freeze: false
train.encoder_learning_rate: 1e-5

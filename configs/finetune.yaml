# The default recipe, with the encoder's transformer trained too.
encoder.freeze: false
train.batch_size: 32
train.encoder_learning_rate: 1e-5

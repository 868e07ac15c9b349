"""Where and how a fit runs: devices, chunks, minibatches, workers, checkpoints and progress."""

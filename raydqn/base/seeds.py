"""The split of episode seeds, which keeps the games that score a policy out of its training."""

ALL_SEEDS = range(2**32)
TEST_SEEDS = range(2**30)  # `raydqn eval`
VALIDATION_SEEDS = range(2**30, 2**31)  # the choice of the best checkpoint
TRAINING_SEEDS = range(2**31, 2**32)  # training, calibration and demonstrations

"""Running a job: its inputs, shards, survey, encoding, rounds, checkpoints and scoring."""

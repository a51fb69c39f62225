"""Running an experiment: jobs, workers, retries, and the store that it resumes from."""

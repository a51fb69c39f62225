import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The problems are small, and on those threads only wait for each other.
torch.set_num_threads(1)
threadpool_limits(1)

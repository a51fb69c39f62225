"""What a local Ray worker imports as it starts, so that this is done before its first job."""

from importlib import import_module

from .startup import lasting_imports

with lasting_imports():
    import_module(".execution.jobs", __package__)

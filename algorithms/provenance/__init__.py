"""Which code a result came from, so that edited code is never answered from old results."""
